"""A driver that is loaded, but does not work."""

from __future__ import annotations

from collections.abc import Iterator

from accelprobe.collect.libraries import WSL_FOLDER
from accelprobe.diagnosis import fixes
from accelprobe.diagnosis.case import Case, listing, version_in_name
from accelprobe.diagnosis.model import ERROR, WARNING
from accelprobe.diagnosis.rule import DRIVER, Seen, finding
from accelprobe.diagnosis.rules.containers import image_has_its_own_driver
from accelprobe.diagnosis.rules.cuda import uses_compat_library
from accelprobe.diagnosis.tried import cuda_answer
from accelprobe.resolve import obstacles


def _linux_driver_in_wsl(case: Case) -> str | None:
    """The library that hides Windows' own."""
    if not case.wsl or case.container or not case.nvidia or case.can_use("nvidia") or not (case.fault or case.cuda):
        return None
    paths = (case.nvml.get("path"), case.libcuda.get("path"))
    return next((path for path in paths if path and not path.startswith("/usr/lib/wsl/")), None)


def _in_brackets(version: str | None) -> str:
    return f" ({version})" if version else ""


@finding(
    "driver-mismatch",
    DRIVER,
    meaning="The driver's libraries and its kernel module are of different versions, usually because an upgrade "
    "replaced the libraries under the running module. In WSL: a Linux driver hides the libraries of Windows.",
    remedy="Reboot. If it stays, repair the half-upgraded packages. In WSL, remove the Linux driver.",
    messages=[
        "Failed to initialize NVML: Driver/library version mismatch",
        "Driver/library version mismatch",
        "system has unsupported display driver",
        "forward compatibility was attempted on non supported HW",
        "RM has detected an NVML/RM version mismatch",
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        "Error 803",
        "Error 804",
    ],
)
def driver_mismatch(case: Case) -> Iterator[Seen]:
    if path := _linux_driver_in_wsl(case):
        yield Seen(
            "a Linux driver installed inside WSL hides the one that Windows provides",
            [f"{path} is loaded in place of the library in {WSL_FOLDER}"],
            [
                fixes.library_folder_first(WSL_FOLDER),
                "# For good, remove it. WSL needs only the Windows driver:",
                "sudo apt-get purge 'nvidia-driver-*' 'nvidia-utils-*' 'libnvidia-compute-*'",
            ],
        )
        return
    by_nvml = case.fault.get("code") == 18 and not image_has_its_own_driver(case)
    if not by_nvml and not (case.cuda.get("code") in (803, 804) and not uses_compat_library(case)):
        return
    path = (case.fault if by_nvml else case.libcuda).get("path")
    version = version_in_name(path) or case.fault.get("library_version")
    if version and version == case.driver_version:  # the names agree, so only NVML's own word is evidence enough
        if not by_nvml:
            return
        version = None
    matching = [one for one in case.copies_of() if version_in_name(one["target"]) == case.driver_version]
    folder = next((one["path"].rpartition("/")[0] for one in matching if one["path"].endswith(".so.1")), None)
    yield Seen(
        f"the driver's libraries{_in_brackets(version)} do not match "
        f"its kernel module{_in_brackets(case.driver_version)}",
        [case.fault.get("message") if by_nvml else cuda_answer(case.cuda), path and f"the library is {path}"],
        ["# A library of the right version is here too. Put it first:", fixes.library_folder_first(folder)]
        if folder and version
        else [fixes.on_the_host(case), fixes.reboot(case), "# If it stays, reinstall the half-upgraded driver."],
        needs_admin=not (folder and version),
    )


def _stoppages(case: Case, outcome: str) -> tuple[list[str], str]:
    """Where the driver hung or crashed. It is an error only if that cost a card."""
    cuda = {} if case.hindered(outcome) else case.cuda
    layers = {"NVML": case.nvml, "nvidia-smi": case.smi, "/proc": case.proc, "libcuda": case.libcuda, "cuInit": cuda}
    layers["sysctl"] = case.snapshot.get("apple", {})
    evidence = [f"{name}: {layer.get('message')}" for name, layer in layers.items() if layer.get("outcome") == outcome]
    if indices := [card.get("index") for card in case.nvml.get("cards", []) if card.get("unfinished") == outcome]:
        evidence.append(f"NVML stopped at card {listing(indices)}: {case.nvml.get('message')}")
    costly = [case.fault, cuda, case.libcuda, layers["sysctl"]]
    cost = case.hindered(outcome) or any(layer.get("outcome") == outcome for layer in costly)
    return evidence, ERROR if cost else WARNING


@finding(
    "driver-unresponsive",
    DRIVER,
    meaning="A call into the driver did not return within `ACCELPROBE_TIMEOUT`. `nvidia-smi` hangs too.",
    remedy="Reboot. If the driver is only slow to start, raise the limit and turn on persistence mode.",
    messages=["nvidia-smi hangs", "Timeout waiting for RPC from GSP"],
)
def driver_unresponsive(case: Case) -> Iterator[Seen]:
    evidence, severity = _stoppages(case, obstacles.HANG)
    if evidence:
        longer = f"{max(120, 4 * case.snapshot.get('timeout', 0)):.0f}"
        yield Seen(
            "the driver did not answer in time",
            evidence,
            [
                "# To tell a slow driver from a hung one, allow it longer and try again:",
                fixes.set_variable(case, "ACCELPROBE_TIMEOUT", longer),
                "# If it is slow, turn on nvidia-persistenced. If it still hangs:",
                fixes.reboot(case),
            ],
            severity,
            needs_admin=severity == ERROR,
        )


@finding(
    "driver-crashed",
    DRIVER,
    meaning="NVIDIA's library or program died while it was being asked. accelprobe runs it in a child, so your "
    "program lives on.",
    remedy="Install another release of the driver.",
    messages=["Segmentation fault"],
)
def driver_crashed(case: Case) -> Iterator[Seen]:
    evidence, severity = _stoppages(case, obstacles.CRASH)
    if evidence:
        other = f"# Install another release of the driver than {case.driver_version or 'this one'}, and reboot."
        fix = [fixes.WINDOWS_DRIVER] if case.wsl or case.windows else [fixes.kernel_log("NVRM|segfault"), other]
        yield Seen("the driver's library crashed", evidence, fix, severity, needs_admin=severity == ERROR)
