"""Toil's worker with accelprobe's detection, so that a job's own Docker calls get the job's devices."""

import sys

if __name__ == "__main__":
    from toil.worker import main

    from accelprobe.engines.toil import install

    install()
    sys.exit(main())
