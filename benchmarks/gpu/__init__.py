"""Everything that needs a GPU, as one command: `python -m benchmarks.gpu`."""

import sys

# On the host emulation the command is only rehearsed: its jobs are tiny, and its record holds no times.
REHEARSAL = "hostcuda" in sys.modules
SKIPPED = 77  # the exit status of a step that cannot run here
