"""Intel GPUs, Gaudi, Neuron and TPUs. Each is a description; one function resolves them all."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Callable, NamedTuple

from accelprobe.collect import pci
from accelprobe.resolve import jobs, masks, obstacles
from accelprobe.resolve.model import Device, UsableDevice
from accelprobe.resolve.share import Share, settle
from accelprobe.text import whole_number

if TYPE_CHECKING:
    from accelprobe.collect.shape import PciDevice, Snapshot

_INTEL_INTEGRATED = "0000:00:02.0"
_INTEL_MODELS = {0x0BD5: "Data Center GPU Max 1550", 0x0BDA: "Data Center GPU Max 1100", 0x56A0: "Arc A770"}
_INTEL_TWO_TILES = (0x0BD0, 0x0BD5, 0x0BD6, 0x0BD7, 0x0BD8)
_GAUDI_MODELS = {0x1000: "Gaudi", 0x1010: "Gaudi", 0x1020: "Gaudi 2", 0x1060: "Gaudi 3"}
_NEURON_CORES = {"Inferentia": 4, "Trainium": 2, "Inferentia2": 2, "Trainium2": 4}  # Trainium2 pairs its 8 by default


class Family(NamedTuple):
    name: str
    vendor: str
    kind: str
    drivers: tuple[str, ...] | None  # None: any
    mask: str
    model: Callable[[int], str]
    parts: Callable[[PciDevice, Mapping[str, str]], int] = lambda card, env: 1


def _tiles(card: PciDevice, env: Mapping[str, str]) -> int:
    if env.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE":
        return 1
    return whole_number(card.get("attributes", {}).get("tiles")) or 1 + (card["device"] in _INTEL_TWO_TILES)


def _cores(card: PciDevice, env: Mapping[str, str]) -> int:
    return whole_number(card.get("attributes", {}).get("cores")) or _NEURON_CORES[pci.NEURON_MODELS[card["device"]]]


FAMILIES = (
    Family("intel", "intel", "gpu", ("i915", "xe"), "ZE_AFFINITY_MASK",
           lambda device: f"Intel {_INTEL_MODELS.get(device, f'GPU 8086:{device:04x}')}", _tiles),
    Family("gaudi", "intel", "npu", ("habanalabs",), "HABANA_VISIBLE_MODULES",
           lambda device: f"Intel {_GAUDI_MODELS.get(device, f'Gaudi 1da3:{device:04x}')}"),
    Family("neuron", "aws", "npu", ("neuron-driver", "neuron"), "NEURON_RT_VISIBLE_CORES",
           lambda device: f"AWS {pci.NEURON_MODELS[device]}", _cores),
    Family("tpu", "google", "tpu", None, "TPU_VISIBLE_CHIPS", lambda device: f"Google TPU {pci.TPU_MODELS[device]}"),
)  # fmt: skip


def resolve(snapshot: Snapshot) -> Iterator[Share]:
    for family in FAMILIES:
        # A TPU 7x chip has several PCI functions.
        slots = [c for c in pci.of_family(snapshot, family.name) if family.name != "tpu" or c["bus"].endswith(".0")]
        if slots:
            yield _resolve(snapshot, family, slots)


def _resolve(snapshot: Snapshot, family: Family, slots: list[PciDevice]) -> Share:
    env = snapshot.get("env", {})
    cards = [_card(snapshot, family, index, slot) for index, slot in enumerate(slots)]
    visible: list[UsableDevice] = []
    for slot, card in zip(slots, cards):
        for part in range(0 if card.obstacle else card.partitions or 1):
            name = slot.get("attributes", {}).get("module_id", str(len(visible)))
            node = card._nodes[0] if card._nodes else None
            visible.append(UsableDevice(name, card.name, None, None, card, _part=part, _node=node))
    readings = []
    for variable, value in _masks_in(env, family):
        if visible:
            names = [d.id if variable == family.mask else str(position) for position, d in enumerate(visible)]
            chosen, mask = masks.read_list(masks.Mask(variable, value, family.name, len(names)), partial(_meant, names))
            visible = [visible[position] for position in chosen]
            readings.append(mask._replace(value=env[variable]))
    owned = jobs.owned(jobs.job_of(snapshot), cards, env.get(family.mask)) if family.kind == "gpu" else None
    return Share(*settle(cards, visible, owned), "sysfs", readings)


def _masks_in(env: Mapping[str, str], family: Family) -> Iterator[tuple[str, str]]:
    """Each mask that is set, as a plain list. These runtimes take an empty variable for an unset one."""
    if env.get(family.mask, "").strip() not in ("", "all", "default"):
        yield family.mask, env[family.mask]
    selector = env.get("ONEAPI_DEVICE_SELECTOR", "")
    if family.name == "intel" and selector:
        terms = [term.partition(":") for term in selector.split(";")]
        lists = [devices for backend, _, devices in terms if backend in ("level_zero", "opencl", "*")]
        if not any(term[0].startswith("!") for term in terms) and not any(re.search(r"\*|gpu", one) for one in lists):
            yield "ONEAPI_DEVICE_SELECTOR", ",".join(devices for devices in lists if devices[:1].isdigit())


def _meant(names: Sequence[str], entry: str) -> list[int]:
    """A number, a range as in 0-3, or a card and its tile as in 0.1."""
    match = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4})|\.[0-9]{1,2})?", entry)
    wanted = [str(number) for number in range(int(match[1]), int(match[2] or match[1]) + 1)] if match else []
    return [names.index(name) for name in wanted] if all(name in names for name in wanted) else []


def _card(snapshot: Snapshot, family: Family, index: int, slot: PciDevice) -> Device:
    driver, paths = slot.get("driver"), slot.get("nodes", [])
    if slot["bus"] == _INTEL_INTEGRATED and family.name == "intel":
        obstacle: str | None = obstacles.INTEGRATED
    elif not driver or (family.drivers and driver not in family.drivers):
        obstacle = obstacles.NO_DRIVER
    else:
        obstacle = obstacles.at_node(snapshot.get("nodes", {}).get(paths[0]) if paths else None)
    parts = min(family.parts(slot, snapshot.get("env", {})), 64)
    return Device(
        vendor=family.vendor,
        kind=family.kind,
        name=family.model(slot["device"]),
        index=index,
        pci_bus_id=slot["bus"],
        partitions=parts if parts > 1 else None,
        obstacle=obstacle,
        _family=family.name,
        _driver=driver,
        _nodes=tuple(paths),
    )
