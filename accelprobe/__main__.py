import sys

from accelprobe.cli import main

sys.exit(main())
