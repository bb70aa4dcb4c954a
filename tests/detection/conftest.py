from tests.cli.conftest import _in_an_empty_folder, cli
from tests.distributed.conftest import launch
