"""The second layer: the nvidia-smi program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelprobe.collect import smi_text
from accelprobe.collect.child import Child, not_started
from accelprobe.collect.machine import LAYERS_SHARE
from accelprobe.collect.nvml import windows_folders
from accelprobe.text import decode, version_tuple

if TYPE_CHECKING:
    from accelprobe.collect.machine import Machine
    from accelprobe.collect.shape import Layer

_FOLDERS = (
    "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib", "/opt/bin",
    "/usr/lib/nvidia/current", "/run/nvidia/driver/usr/bin", "/run/current-system/sw/bin",
    "/home/kubernetes/bin/nvidia/bin", "/var/lib/nvidia/bin",
)  # fmt: skip


def find(machine: Machine) -> str | None:
    if machine.platform == "win32":
        return machine.find_program("nvidia-smi.exe", windows_folders(machine))
    return machine.find_program("nvidia-smi", _FOLDERS)


def run_tool(machine: Machine, *argv: str, share: float = LAYERS_SHARE) -> tuple[str, Layer | None]:
    """What a program printed on both streams, and why it did not end by itself."""
    try:
        child = Child(machine, argv)
    except OSError as error:
        return "", not_started(error)
    with child:
        ended = child.wait(machine.remaining() * share)
    if not ended:
        return "", child.failure()
    died = not 0 <= (child.exit_code or 0) <= 255  # a signal, or an exception on Windows
    return decode(bytes(child.out)) + "\n" + decode(bytes(child.err)), child.failure() if died else None


def ask(machine: Machine, capabilities: bool) -> Layer:
    program = find(machine)
    if program is None:
        return {"outcome": "absent", "message": "not found on PATH or in the usual folders"}
    text, failure = run_tool(machine, program, "-q", "-x")
    layer = failure or smi_text.interpret(text)
    if layer is None:
        layer = {"outcome": "absent", "message": f"printed no report: {' '.join(text[:500].split())[:100]!r}"}
    layer["path"] = program
    if layer["outcome"] != "ok":
        return layer
    if layer.get("cut_short") or any(card.get("instances") for card in layer["cards"]):
        _add_list(machine, program, layer)
    if capabilities and layer["cards"]:
        _add_capabilities(machine, program, layer)
    return layer


def _add_list(machine: Machine, program: str, layer: Layer) -> None:
    text, failure = run_tool(machine, program, "-L")
    listed = smi_text.parse_list(text)
    if failure:
        machine.note(f"nvidia-smi -L: {failure['message']}")
    if layer.get("cut_short") and listed:
        # Older versions stop at a lost card. The others still answer when they are named.
        lost = [card for card in layer["cards"] if card.get("error")]
        text, _ = run_tool(machine, program, "-q", "-x", "-i", ",".join(card["uuid"] or "" for card in listed))
        rest = smi_text.interpret(text) or {}
        if rest.get("outcome") == "ok" and not rest.get("cut_short"):
            layer.update(rest)
        else:
            layer.update({"cards": listed, "cut_short": False})
        layer["cards"] = layer["cards"] + lost
    smi_text.join_list(layer, listed)


def _add_capabilities(machine: Machine, program: str, layer: Layer) -> None:
    """The XML has no compute capability. Drivers from 510 give it as CSV."""
    text, _ = run_tool(machine, program, "--query-gpu=uuid,compute_cap", "--format=csv,noheader", share=0.3)
    found = {uuid: capability for uuid, _, capability in (line.partition(", ") for line in text.splitlines())}
    for card in layer["cards"]:
        if version_tuple(capability := found.get(card.get("uuid") or "")):
            card["compute_capability"] = capability
