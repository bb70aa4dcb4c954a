"""Import each architecture, and train it on each backend beside plain PyTorch.

python -m tests.importing mindspore paddle [--only BERT LSTM]

Each backend runs in a process of its own, from the saved files, and never imports PyTorch.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import unitrain
from tests.importing.trials import TOLERANCE, differences, trained
from unitrain import interop


def in_words(found):
    return "  ".join(f"{kind} {gap:.0e}" for kind, gap in found.items())


def prepare(names, folder):
    from tests.importing.architectures import ARCHITECTURES
    from tests.importing.references import imported_and_reference

    failures = 0
    for name in names or ARCHITECTURES:
        try:
            imported, reference = imported_and_reference(ARCHITECTURES[name])
        except (unitrain.UnitrainError, ImportError) as error:
            failures += 1
            print(f"{name}: FAILED. {error}", flush=True)
            continue
        imported.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(reference))
        own = in_words(differences(reference.rounded, reference.exact))
        print(f"{name:24}{'PyTorch':10}{own}", flush=True)
    return failures


def try_on(backend_name, names, folder):
    backend, failures = unitrain.load_backend(backend_name), 0
    for path in sorted(folder.glob("*.safetensors")):
        if names and path.stem not in names:
            continue
        reference = pickle.loads(path.with_suffix(".pickle").read_bytes())
        try:
            results = trained(interop.load_imported(path), reference.batches, backend)
        except unitrain.UnitrainError as error:
            failures += 1
            print(f"{path.stem} on {backend_name}: FAILED. {error}", flush=True)
            continue
        found = differences(results, reference.exact)
        is_close = all(gap <= TOLERANCE for gap in found.values())
        failures += not is_close
        print(
            f"{path.stem:24}{backend_name:10}{in_words(found)}{'  FAILED' * (not is_close)}",
            flush=True,
        )
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*")
    parser.add_argument("--only", nargs="+", default=[], help="names of architectures")
    parser.add_argument("--keep", type=Path, help="a folder to keep the imported models in")
    parser.add_argument("--saved", type=Path, help="such a folder, to run on one backend")
    arguments = parser.parse_args()
    if arguments.saved:
        return try_on(*arguments.backends, arguments.only, arguments.saved)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        failures = prepare(arguments.only, folder)
        for backend in arguments.backends:
            command = [sys.executable, "-m", "tests.importing", backend, "--saved", folder]
            failures += subprocess.run(command).returncode
    return failures


if __name__ == "__main__":
    sys.exit(bool(main()))
