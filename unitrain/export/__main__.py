"""The entry point of an export's subprocesses."""

from unitrain.export.processes import serve

serve()
