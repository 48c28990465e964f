// The advice for the rows that the filters leave. It follows advice.py, and a test holds the two equal.
const { HEADROOM, STEP_MIB, USABLE, FULL_PERCENT, JAX_PERCENT, REMARKS } = report.rules;
const MIG_PROFILES = new Map(report.models);

function advise(rows) {
  return groupBy(rows, (row) => row.task).map(adviceFor).sort((a, b) => b.idle_hours - a.idle_hours || b.gpu_hours - a.gpu_hours);
}

function adviceFor(rows) {
  const measured = rows.filter((row) => row.memory_used_peak_mib !== null);
  const own = measured.filter((row) => row.attribution !== "device"), basis = own.length ? own : measured;
  const soundFirst = [...basis.filter((row) => !row.failure), ...basis.filter((row) => row.failure)];
  const top = most(soundFirst, (row) => row.memory_used_peak_mib), peak = top?.memory_used_peak_mib ?? null;
  const [usual] = most(groupBy(rows, (row) => `${row.gpu} ${row.memory_total_mib}`), (group) => group.length);
  const total = usual.memory_total_mib, largest = most(rows, (row) => row.memory_total_mib).memory_total_mib;
  const ask = peak > 0 ? askFor(peak, largest) : null;
  return {
    rows, top, ask, task: usual.task, gpu: usual.gpu, runs: countRuns(rows), memory_used_peak_mib: peak,
    gpu_hours: sum(rows, "hours"), card_hours: sum(rows, "card_hours"),
    idle_hours: rows.some((row) => row.idle_hours !== null) ? sum(rows, "idle_hours") : null,
    memory: ask && (ask % 1024 ? `${ask}M` : `${ask / 1024}G`),
    fit_on_a_card: ask && total ? Math.max(Math.floor((total * USABLE) / ask), Number(total >= ask)) : null,
    mig_profile: (ask && MIG_PROFILES.get(usual.gpu)?.find(([, size]) => size >= ask)?.[0]) ?? null,
    sizing: sizingRemarks(rows, top, basis.length < measured.length).map((key) => REMARKS[key]),
    starvation: REMARKS[starvationOf(rows)],
    get remark() { return [...this.sizing, this.starvation].filter(Boolean).join("; ") || null; },
  };
}

function askFor(peak, largestCard) {
  const ask = Math.ceil((peak * HEADROOM) / STEP_MIB) * STEP_MIB;
  return largestCard ? Math.min(ask, Math.max(Math.ceil(peak), Math.floor(largestCard * USABLE))) : ask;
}

function sizingRemarks(rows, top, someLeftOut) {
  if (!rows.some((row) => row.gpu)) return ["no_gpu"];
  if (rows.every((row) => !row.gpu || row.untouched)) return [rows.every((row) => row.failure) ? "died_early" : "untouched"];
  if (!top) return ["unmeasured"];
  const isOwn = top.attribution !== "device";
  const applies = {
    whole_card: !isOwn, left_out: someLeftOut, died: top.failure,
    some_died: !top.failure && rows.some((row) => row.failure), full: isOwn && top.memory_peak_percent >= FULL_PERCENT,
    like_jax: isOwn && JAX_PERCENT[0] <= top.memory_peak_percent && top.memory_peak_percent <= JAX_PERCENT[1],
  };
  return Object.keys(applies).filter((key) => applies[key]);
}

function starvationOf(rows) {
  const starved = rows.filter((row) => row.starvation);
  return starved.length && 2 * sum(starved, "hours") >= sum(rows, "hours") ? most(starved, (row) => row.hours).starvation : null;
}
