from tests.cli.conftest import _in_an_empty_folder, cli
from tests.export.photos import photos, run

__all__ = ["_in_an_empty_folder", "cli", "photos", "run"]
