"""The commands. Each is a module with `run(loaded) -> exit code`, imported only when it is used."""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    summary: str
    paths: tuple[str, ...]
    """The top-level paths that it takes. Any other one is refused, as the sign of a mix-up."""
    inherits: tuple[str, ...] = ()
    """The settings that it takes over from the config.yaml of `run`."""


COMMANDS = {
    "train": Command(
        "train", "Train a model, or resume the run in out=. This is the default.", ("out",)
    ),
    "eval": Command(
        "evaluate",
        "Validate the checkpoint of run=, or model= with model.pretrained=.",
        ("run", "output"),
        inherits=("data", "seed"),
    ),
    "export": Command(
        "export",
        "Write it as ONNX or MindIR, run the file and compare it with the checkpoint.",
        ("run", "output"),
    ),
    "check-data": Command(
        "check_data", "List every problem in the data, and draw an augmented batch.", ("output",)
    ),
}
