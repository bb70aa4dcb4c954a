"""Judging a quantised model against its float32 form."""

from pathlib import Path

from unitrain.data import Batch, Loader
from unitrain.engine.evaluation import evaluate
from unitrain.errors import ExportError
from unitrain.export.artifact_runner import ArtifactRunner
from unitrain.export.deployable import Deployable
from unitrain.export.report import Measures, Tradeoff
from unitrain.export.samples import ExportData
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor


def measure_tradeoff(
    runner: ArtifactRunner,
    float32: Path,
    int8: Path,
    source: Deployable,
    data: ExportData,
    samples: Batch,
) -> Tradeoff:
    """Validate both files, and time them on the first of `samples`."""
    one_image = {name: array[:1] for name, array in source.inputs_for(samples).items()}

    def measure(path: Path) -> tuple[Measures, int]:
        model = runner.load(path)

        def predict(**batch: Array) -> dict[str, Tensor]:
            return model.task_outputs(**source.inputs_for(batch))

        val = evaluate(predict, data.task, loader.eval_batches())
        latency = runner.latency(path, one_image)
        return Measures(path.stat().st_size, data.task.score(val), latency), val["count"]

    size = source.metadata.fixed_batch or data.batch_size
    with Loader(data.val, size, collate=data.task.collate, workers=data.workers) as loader:
        (before, count), (after, _) = measure(float32), measure(int8)
    return Tradeoff(before, after, count)


def require_small_drop(tradeoff: Tradeoff, max_drop: float) -> None:
    if not tradeoff.drop <= max_drop:
        raise ExportError(
            f"Quantising costs {tradeoff.drop:.4f} of accuracy, and export.max_drop is {max_drop}."
            f"\n{tradeoff.render()}",
            "No file was written. Raise export.calibration_images or export.max_drop, "
            "or keep float32.",
        )
