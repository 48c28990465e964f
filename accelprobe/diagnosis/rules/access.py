"""Device nodes that this process may not open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from accelprobe.diagnosis import fixes
from accelprobe.diagnosis.case import Case, listing
from accelprobe.diagnosis.rule import ACCESS, Seen, finding
from accelprobe.diagnosis.rules.containers import lost_access
from accelprobe.diagnosis.rules.scheduler import job_lacks_gpus, outside_any_job
from accelprobe.resolve import obstacles

if TYPE_CHECKING:
    from accelprobe.collect.shape import Node

_GROUP_MAY_USE = 0o060


def _denied(case: Case, despite_the_mode: bool) -> dict[str, Node]:
    nodes = case.refused_nodes(case.hindered(obstacles.PERMISSION), "EACCES")
    return {path: node for path, node in nodes.items() if bool(node.get("mode_allows")) == despite_the_mode}


@finding(
    "device-permission",
    ACCESS,
    meaning="The device nodes belong to a group that this user is not in: often `video`, `render` or `vglusers`.",
    remedy="Join that group and log in again. In a container, add the group by the host's number.",
    messages=["Failed to initialize NVML: Insufficient Permissions", "Unable to open /dev/kfd read-write"],
)
def device_permission(case: Case) -> Iterator[Seen]:
    if nodes := _denied(case, despite_the_mode=False):
        groups = {node.get("gid", 0): node.get("group") or str(node.get("gid")) for node in nodes.values()}
        path, node = next(iter(nodes.items()))
        joinable = node.get("mode", 0) & _GROUP_MAY_USE == _GROUP_MAY_USE and 0 not in groups
        fix, needs_admin = _join(case, groups) if joinable else (_open_up(case, list(nodes)), True)
        yield Seen(
            f"this user is not in the group {listing(groups.values())}, which owns the devices"
            if joinable
            else "the device nodes are closed to this user",
            [
                f"opening {listing(nodes)} gives EACCES",
                f"{path} has mode {node.get('mode', 0):o}, owner {node.get('uid')}, group {listing(groups.values())}",
            ],
            fix,
            needs_admin=needs_admin,
        )
    elif case.fault.get("code") == 4 and not case.hindered(obstacles.PERMISSION, obstacles.BLOCKED):
        fix = ["# Run the program once as administrator, or reinstall the driver."] if case.windows else [
            "ls -l /dev/nvidia*   # shows the group that owns them, often video",
            'sudo usermod -aG <that group> "$USER"',
        ]  # fmt: skip
        if case.container and not case.in_singularity:
            fix = [
                "# Either SELinux or the host's group keeps the container out. Start it with each in turn to tell:",
                "podman run --security-opt=label=disable <your options> <your image>",
                "podman run --group-add keep-groups <your options> <your image>   # Docker: --group-add video",
            ]
        yield Seen("the driver refuses this user", [case.fault.get("message")], fix, needs_admin=True)


def _join(case: Case, groups: dict[int, str]) -> tuple[list[str], bool]:
    runtime, names = case.container.runtime if case.container else None, ",".join(groups.values())
    if runtime == "kubernetes":
        return [f"# Add group {names} to the pod: securityContext.supplementalGroups: {list(groups)}"], False
    if runtime in ("docker", "podman"):
        added = " ".join(f"--group-add {gid}" for gid in groups) if runtime == "docker" else "--group-add keep-groups"
        return [f"# Add the host's group {names}:", f"{runtime} run {added} <your options> <your image>"], False
    user = fixes.quote(case.context["user"]) if case.context.get("user") else '"$USER"'
    return [f"sudo usermod -aG {fixes.quote(names)} {user}", "# Then log out and in again."], True


def _open_up(case: Case, paths: list[str]) -> list[str]:
    fix = [fixes.on_the_host(case) or "", f"sudo chmod a+rw {' '.join(map(fixes.quote, paths))}"]
    if paths[0].startswith("/dev/nvidia"):
        return [*fix, "# The driver undoes that, unless NVreg_DeviceFileMode=0666 is set in /etc/modprobe.d."]
    return [*fix, "# To keep it after a reboot, add a udev rule."]


@finding(
    "selinux-denied",
    ACCESS,
    meaning="The nodes' mode allows access, yet the kernel refuses it: a security module does, usually SELinux.",
    remedy="`setsebool -P container_use_devices 1` on the host, or `--security-opt=label=disable` for one container.",
    messages=["Failed to initialize NVML: Insufficient Permissions"],
)
def selinux_denied(case: Case) -> Iterator[Seen]:
    if nodes := _denied(case, despite_the_mode=True):
        label = case.context.get("security_label")
        yield Seen(
            "SELinux or another security module denies access to the devices",
            [f"opening {listing(nodes)} gives EACCES, though the mode allows it", label and f"our label is {label}"],
            [
                fixes.on_the_host(case),
                "sudo setsebool -P container_use_devices 1" if case.container else "sudo ausearch -m avc -ts recent",
                "# Or start the container with --security-opt=label=disable." if case.container else None,
            ],
            needs_admin=True,
        )


@finding(
    "device-blocked",
    ACCESS,
    meaning="A device cgroup refuses every card, or a sandbox hides their nodes. Clusters do this to logins outside "
    "a job; so do systemd's `DeviceAllow` and `PrivateDevices`.",
    remedy="Work inside a job that asks for GPUs, or lift the restriction from the service.",
    messages=["GPU access blocked by the operating system", "No devices were found"],
)
def device_blocked(case: Case) -> Iterator[Seen]:
    if job_lacks_gpus(case) or lost_access(case):
        return
    # Beside another vendor's working cards a cgroup is a choice, but a host without the nodes is not.
    blocked = [] if case.inventory.usable else [obstacles.BLOCKED]
    cards = case.hindered(*blocked, *([] if case.container else [obstacles.NO_NODE]))
    if not (cards and len(cards) == len(case.of(cards[0]._family))) and case.fault.get("code") != 17:
        return
    nodes, cgroup = case.refused_nodes(cards, "EPERM"), case.context.get("cgroup")
    if case.wsl:
        summary, fix = "Windows does not let WSL reach the GPU", ["wsl.exe --update", "wsl.exe --shutdown"]
    elif cards and cards[0].obstacle == obstacles.NO_NODE:
        summary = "the cards have no device nodes here, and this user cannot make them"
        fix = [
            "sudo nvidia-modprobe -u -c=0 || sudo nvidia-smi"
            if cards[0]._family == "nvidia"
            else "sudo udevadm trigger",
            "# In a sandbox, or a service with PrivateDevices=yes, the nodes must be let in instead.",
        ]
    else:
        summary = "a device cgroup keeps this process from every card"
        scheduler = case.job.scheduler if case.job else next(iter(outside_any_job(case)), "slurm")
        fix = [
            "# On a cluster, cards are open only to jobs that ask for them:",
            fixes.ask_for_gpu(scheduler),
            "# In a service or a container, allow the devices instead: DeviceAllow in systemd, --device in Docker.",
        ]
    seen = (
        f"opening {listing(nodes)} gives EPERM" if nodes else case.fault.get("message") or f"no way to {listing(cards)}"
    )
    yield Seen(summary, [seen, cgroup and f"our cgroup is {cgroup}"], fix)
