"""unitrain's step on the hand-written PyTorch model, through the importer."""

from pathlib import Path

from benchmarks.step import by_hand_torch, with_unitrain
from benchmarks.step.workload import Step, Workload
from unitrain import interop


def make_step(workload: Workload, folder: Path, backend: str) -> Step:
    model = interop.from_torch(by_hand_torch.model_of(workload, folder))
    return with_unitrain.step_of(model, workload, backend, "graph")
