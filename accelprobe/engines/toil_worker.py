"""Toil's worker with accelprobe's detection, and with the mask that its job was given."""

from __future__ import annotations

import os
import sys
from typing import Any


def main() -> None:
    import toil.worker

    from accelprobe.engines.toil import install

    # The worker copies the leader's environment over its own. Where the leader has a mask, as in any Slurm job,
    # every job would get all of that back, and land on its first card.
    own = {name: value for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
    unpickle = toil.worker.safeUnpickleFromStream

    def keeping_our_masks(stream: Any) -> Any:
        loaded = unpickle(stream)
        return {**loaded, **own} if isinstance(loaded, dict) and "PATH" in loaded else loaded

    toil.worker.safeUnpickleFromStream = keeping_our_masks
    install()
    sys.exit(toil.worker.main())


if __name__ == "__main__":
    main()
