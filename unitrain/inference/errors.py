"""The ways in which an exported model turns out to be unusable, in the same words for all."""

from pathlib import Path

from unitrain.errors import CheckpointError


def damaged(path: Path, evidence: object) -> CheckpointError:
    reason = str(evidence).strip().partition("\n")[0].rstrip(".")
    return CheckpointError(
        f"{path} is cut short, damaged or not in the format that its name says ({reason}).",
        "Copy it again, or export it again.",
    )


def foreign(path: Path, evidence: str) -> CheckpointError:
    return CheckpointError(
        f"{path} is not a whole export of unitrain: {evidence}.",
        "Give artifact= what `unitrain export` wrote, which names its classes and preprocessing.",
    )
