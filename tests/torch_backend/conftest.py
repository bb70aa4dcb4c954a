from tests.cli.conftest import _in_an_empty_folder, cli, process
from tests.distributed.conftest import launch
from tests.distributed.test_hosts import hosts
from tests.interop.conftest import _forget_registered_ops

__all__ = ["_forget_registered_ops", "_in_an_empty_folder", "cli", "hosts", "launch", "process"]
