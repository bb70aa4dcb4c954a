"""The entry point of an export's subprocesses."""

import sys

from unitrain.export.processes import serve

serve(*sys.argv[1:])
