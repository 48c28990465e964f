import json
import shutil

import pytest

from tests.support.jobs import devices, most_at_once
from tests.support.machine import REPOSITORY
from tests.support.records import opened


def test_two_hundred_jobs_from_twenty_processes_with_random_kills(rig):
    shutil.copy(REPOSITORY / "tests" / "support" / "chaos.py", rig.folder)
    done = rig.run("four-2080ti", "python chaos.py")
    outcome, labels = json.loads(done.stdout), [int(job["label"]) for job in done.jobs]
    assert not any(job["oom"] for job in done.jobs) and len(labels) == len(set(labels))
    assert set(range(200)) - set(outcome["jobs killed"]) - set(outcome["waiters killed"]) <= set(labels)
    assert outcome["jobs killed"] and outcome["wrappers killed"] and outcome["left"] == []


def test_a_large_job_lands_on_the_large_card(rig):
    assert devices(rig.run("mixed-desktop", "accelprobe run --memory 20G -- gpu-work --mib 20480").jobs) == {"gpu1"}


def test_four_jobs_at_once_on_a_card_and_three_instances(rig):
    jobs = rig.run("half-mig", "for n in 1 2 3 4; do accelprobe run -- gpu-work --seconds 6 & done; wait").jobs
    assert (len(devices(jobs)), most_at_once(jobs)) == (4, 4)


def test_each_record_is_within_five_per_cent(rig):
    script = "accelprobe record -o {0}.json -- gpu-work --util {0} --mib {1} --seconds 12"
    rig.run("one-4090", f"{script.format(60, 8000)} & {script.format(20, 2000)}; wait")
    for util, mib in ((60, 8000), (20, 2000)):
        (device,) = json.loads((rig.folder / f"{util}.json").read_text())["devices"]
        assert (device["utilization_mean"], device["memory_used_mean_mib"]) == pytest.approx((util, mib), rel=0.05)


@pytest.mark.parametrize(
    "scenario, words", [("docker-two-of-eight", "could not be attributed"), ("cactus-node", "MIG")]
)
def test_records_say_what_could_not_be_attributed(rig, scenario, words):
    record = rig.json(scenario, "accelprobe record -o r.json -- my-gpu-program >&2; cat r.json")
    assert words in record["notes"][0] and record["devices"][0]["memory_used_peak_mib"] >= 1024


def test_unticking_a_model_changes_the_report(rig):
    script = "for size in 40 80; do accelprobe run --model ${size}GB --name on$size --record r/ -- my-gpu-program; done"
    rig.run("a100-40-and-80", f"{script}; accelprobe report r -o report.html")
    with opened(rig.folder / "report.html") as page:
        assert page.locator(".boxlayer .trace").count() == 8
        page.get_by_label("NVIDIA A100-SXM4-40GB").uncheck()
        assert page.locator(".boxlayer .trace").count() == 4
        assert page.locator("#tasks tbody td:first-child").all_text_contents() == ["on80"]
