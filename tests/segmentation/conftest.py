from tests.cli.conftest import _in_an_empty_folder, cli  # noqa: F401
