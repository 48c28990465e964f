"""The devices that jobs can be given, and a way to watch them."""

from __future__ import annotations

from collections.abc import Sequence

from accelprobe.collect import depth
from accelprobe.collect.machine import Machine
from accelprobe.collect.reading import Reading, Target
from accelprobe.collect.sampler import Sampler
from accelprobe.probe import counting
from accelprobe.probe.probing import evidence, inventory_of
from accelprobe.resolve import masks
from accelprobe.resolve.model import Inventory, UsableDevice


def current_inventory(*, needs_cuda_order: bool = False, needs_capability: bool = False) -> Inventory:
    """As light as a count, except on unlike cards, where only cuInit can say what an index means."""
    inventory = inventory_of(evidence(None, depth.DESCRIBE if needs_capability else depth.COUNT))
    env = inventory._snapshot.get("env", {})
    by_index = needs_cuda_order or (masks.CUDA in env and masks.is_by_index(env[masks.CUDA]))
    unlike = len({card.name for card in inventory.devices if card.vendor == "nvidia" and card.name}) > 1
    if inventory.usable and by_index and unlike and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return inventory_of(evidence(None, depth.CONFIRM))
    return inventory


class _Replay(Sampler):
    """Under the pytest fixture, the snapshot's figures stand for the machine's."""

    def __init__(self, devices: Sequence[UsableDevice]) -> None:
        self._devices = devices

    def read(self) -> list[Reading]:
        return [{"total_mib": one.memory_total_mib, "free_mib": one.memory_free_mib} for one in self._devices]

    def close(self) -> None:
        """There is no child to end."""


def sampler_for(inventory: Inventory, devices: Sequence[UsableDevice], machine: Machine, load: bool) -> Sampler:
    if counting.pinned is not None:
        return _Replay(devices)
    return Sampler(machine, inventory.source, [_target(device) for device in devices], load)


def _target(device: UsableDevice) -> Target:
    card, mig = device.card, device.mig
    return Target(
        vendor=card.vendor,
        uuid=card.uuid,
        number=card.index,
        bus=card.pci_bus_id,
        mig_slot=mig._slot if mig else None,
        gpu_instance=mig.gpu_instance_id if mig else None,
        unified=card.unified_memory,
        kfd_id=device._kfd_id,
        partitions=card.partitions or 1,
    )
