import subprocess
import sys
from typing import NamedTuple

import pytest

from unitrain.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, which spares importing the framework again."""

    def run(*words, code=0):
        result = Result(main([str(word) for word in words]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture(scope="session")
def process():
    """Run a command as a user does."""

    def run(*words, code=0, **options):
        command = [sys.executable, "-m", "unitrain", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == code, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    return run
