"""Importing this registers every rule. Within one stage, the order here is the order of the findings."""

# isort: off
from accelprobe.diagnosis.rules import hardware, kernel, scheduler, containers, access, driver, libraries
from accelprobe.diagnosis.rules import cuda, visibility, modes, frameworks, last_resort

__all__ = [
    "access", "containers", "cuda", "driver", "frameworks", "hardware", "kernel", "last_resort", "libraries", "modes",
    "scheduler", "visibility",
]  # fmt: skip
