import os
from pathlib import Path

import pytest

from tests.cli.conftest import _in_an_empty_folder, cli
from tests.parity import faults
from tests.parity.subjects import SHORT, Net, images
from unitrain import optim
from unitrain.backend import Provider, providers
from unitrain.parity import record

__all__ = ["_in_an_empty_folder", "cli"]

OPTIMIZERS = {"nesterov": lambda: optim.Nesterov(weight_decay=5e-4), "adamw": optim.AdamW}


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Install the faulty backends, for this process and for the sides' processes."""
    folder = tmp_path / "site" / "planted-1.dist-info"
    folder.mkdir(parents=True)
    names = [name for name, item in vars(faults).items() if isinstance(item, Provider)]
    entries = [f"{name} = {faults.__name__}:{name}" for name in names]
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: planted\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("\n".join(["[unitrain.backends]", *entries]))
    monkeypatch.syspath_prepend(folder.parent)
    places = map(str, [folder.parent, Path(__file__).parents[2]])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(places), prepend=os.pathsep)
    providers.cache_clear()
    yield
    providers.cache_clear()


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Return the recording of `Net` on a side, which is made once."""
    folder = tmp_path_factory.mktemp("recordings")

    def recording(side="mindspore", optimizer="nesterov"):
        path = folder / f"{side}-{optimizer}.zip".replace(":", "-")
        if not path.exists():
            record(path, Net(), OPTIMIZERS[optimizer](), images(), side=side, config=SHORT)
        return path

    return recording
