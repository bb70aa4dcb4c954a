"""The commands. Each is a module with `run(resolved) -> exit code`, imported when it is used."""

from typing import NamedTuple

from unitrain.tasks.registry import SETTINGS


class Command(NamedTuple):
    module: str
    summary: str
    paths: tuple[str, ...]
    """The top-level paths that it takes. Any other one is refused, as the sign of a mix-up."""
    inherits: tuple[str, ...] = ()
    """The settings that it takes over from the config.yaml of `run`."""
    actions: tuple[str, ...] = ()
    """The words that may follow it. Its `run` takes the word too; job's and benchmark's, all the
    arguments."""


COMMANDS = {
    "train": Command(
        "train", "Train a model, or resume the run in out=. This is the default.", ("out",)
    ),
    "eval": Command(
        "evaluate",
        "Validate the checkpoint of run=, an exported artifact=, or model.pretrained=.",
        ("run", "artifact", "output", "coco_results"),
        inherits=("data", "seed"),
    ),
    "predict": Command(
        "predict",
        "Run such a model on the image or the folder in input=, and write JSON Lines.",
        ("run", "artifact", "input", "output", "pictures", "masks"),
    ),
    "generate": Command(
        "generate",
        "Continue prompt=, or the prompts of the file input=, with the language model of run= or "
        "model.pretrained=.",
        ("run", "prompt", "input", "output"),
    ),
    "export": Command(
        "export",
        "Write a model as ONNX, MindIR, Paddle Inference, Lite or a folder for transformers, "
        "run it and compare the results.",
        ("run", "output"),
        inherits=("data", "seed"),
    ),
    "import": Command(
        "import_model",
        "Import and check the PyTorch model of a training's settings, and save it as output=. "
        "model.pretrained= then trains that file where PyTorch is not installed.",
        ("output",),
    ),
    "compare": Command(
        "compare",
        "Run a model on two sides, a= and b=, and name the first node where they differ.",
        ("run", "output"),
        inherits=("model", "data", "task", *SETTINGS, "optimizer", "seed"),
    ),
    "benchmark": Command(
        "benchmark",
        "Train one recipe on sides= with seeds=, judge the accuracy, and report speed and memory. "
        "`benchmark join FOLDER_OR_JSON ...` judges those of several machines together.",
        ("out",),
        actions=("run", "join"),
    ),
    "check-data": Command(
        "check_data", "List every problem in the data, and draw an augmented batch.", ("output",)
    ),
    "doctor": Command(
        "doctor",
        "Check the installation. With device=, also run every op there and compare with CPU.",
        ("output",),
    ),
    "board": Command(
        "board", "Start or stop TensorBoard or MindInsight.", (), actions=("start", "stop")
    ),
    "job": Command(
        "job",
        "Submit a training to ModelArts, and follow it.",
        ("out", "output"),
        actions=("submit", "status", "logs", "stop", "download"),
    ),
}
