"""Toil's worker, kept to the devices that its job was given."""

from __future__ import annotations

import os
import sys
from typing import Any

import toil.worker

from accelprobe.engines.toil import install


def main(runs_cwl: bool) -> None:
    _keep_our_masks()
    _chain_only_like_jobs()
    install()
    if runs_cwl:
        from accelprobe.engines import cwltool

        cwltool.install()
    sys.exit(toil.worker.main())


def _keep_our_masks() -> None:
    """The worker copies the leader's environment over its own. Under Slurm every job would land on the first card."""
    own = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
    unpickle = toil.worker.safeUnpickleFromStream

    def with_our_masks(stream: Any) -> Any:
        loaded = unpickle(stream)
        return {**loaded, **own} if isinstance(loaded, dict) and "PATH" in loaded else loaded

    toil.worker.safeUnpickleFromStream = with_our_masks


def _chain_only_like_jobs() -> None:
    """The worker runs a job's only successor itself if cores, memory and disk fit. It does not look at accelerators."""
    chainable = toil.worker.nextChainable

    def if_alike(predecessor: Any, *arguments: Any, **keywords: Any) -> Any:
        successor = chainable(predecessor, *arguments, **keywords)
        return successor if successor is not None and successor.accelerators == predecessor.accelerators else None

    toil.worker.nextChainable = if_alike
