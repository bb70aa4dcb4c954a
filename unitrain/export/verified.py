"""Exporting a model: the file is written aside, run, compared, and only then put in place."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unitrain.errors import DataError, ExportError
from unitrain.export import check
from unitrain.export.artifact_runner import ArtifactRunner
from unitrain.export.config import HF, PEFT, ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.hf import export_hf
from unitrain.export.hf_folder import WholeState
from unitrain.export.quantization_check import measure_tradeoff, require_small_drop
from unitrain.export.report import ExportReport
from unitrain.export.samples import ExportData, check_batch
from unitrain.export.target import choose_writer, drafting
from unitrain.export.writers import Quantiser
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import RuntimeConfig
from unitrain.ops.ir import walk
from unitrain.tasks import Task
from unitrain.tasks.predictions import MIN_SCORE
from unitrain.tasks.registry import stored_task, task_class

log = logging.getLogger(__name__)


def export_model(
    model: FrozenModel,
    path: Path,
    task: Mapping[str, Any],
    config: ExportConfig | None = None,
    data: ExportData | None = None,
    *,
    runtime: RuntimeConfig | None = None,
    settings: Mapping[str, Any] | None = None,
    whole: WholeState | None = None,
) -> ExportReport:
    """Write `model` to `path`, or raise and leave what was there.

    Args:
        task: The task's description, which the export carries.
        data: Without it the check runs on substitutes, with a warning, and quantising is refused.
        runtime: How the file is run for its check.
        settings: What tells `eval` the export's data.
        whole: What hf and peft need besides the graph. By default, the graph's own weights.
    """
    config, runtime = config or ExportConfig(), runtime or RuntimeConfig()
    _refuse_random_numbers(model)
    if config.format in (HF, PEFT):
        return export_hf(model, whole or WholeState(model.weights(), {}), path, task, config, data)
    writer = choose_writer(path, config, runtime)
    writer.require_fitting(model.graph)
    if config.quantised and not (data and len(data.val)):
        raise DataError(
            "Quantising needs images to calibrate on and to validate with, and none are at hand.",
            "Name them with data= and data.root=.",
        )
    deployable = functools.partial(Deployable, model, task, config, settings or {})
    plain = source = deployable()
    if config.nms:
        reader, ending = _task_of(task, data).with_nms(
            MIN_SCORE if config.min_score is None else config.min_score
        )
        source = Deployable(model, reader.describe(), config, settings or {}, ending=ending)
        data = data and dataclasses.replace(data, task=reader)
    samples, checked_on = check_batch(data, model.graph, task, sum(check.batch_sizes(source)))

    def write(source: Deployable) -> ExportReport:
        batches, tradeoff = check.check_batches(source, samples), None
        with drafting(path) as (draft, scratch), ArtifactRunner(runtime) as runner:
            float32 = scratch / f"float32{path.suffix}" if config.quantised else draft
            writer.write(source, float32)
            if source.ending:
                # Final results say little about the network, and nothing if there are none.
                writer.write(plain, bare := scratch / f"bare{path.suffix}")
                difference = check.largest_difference(runner.load(bare), batches)
                check.require_final_results(runner.load(float32), batches, source.ending)
            else:
                difference = check.largest_difference(runner.load(float32), batches)
            if config.quantised:
                assert data is not None
                assert isinstance(writer, Quantiser)
                calibration = data.calibration_samples(config.calibration_images)
                writer.quantise(source, float32, draft, map(source.inputs_for, calibration))
                tradeoff = measure_tradeoff(runner, float32, draft, source, data, samples)
                require_small_drop(tradeoff, config.max_drop)
            _warn_if_defaults_differ(runner, draft, batches, source)
        sizes, lengths = check.batch_sizes(source), tuple(batch.lengths for batch in batches)
        checked = difference, checked_on, sizes, tradeoff, source.graph.lengths, lengths
        return ExportReport(path, *checked, has_ending=source.ending is not None)

    if not source.graph.lengths:
        return write(source)
    cause = "This format has no free lengths."
    if writer.has_free_lengths:
        try:
            return write(source)
        except ExportError as error:
            if config.quantised:
                raise
            cause = f"The export with a free length failed. {error.cause}"
    source = deployable(fixes_lengths=True)
    report = write(source)
    fixed = " and ".join(map(str, source.fixed_lengths.values()))
    log.warning("%s\nSo it takes only a length of %s. export.length sets another.", cause, fixed)
    return report


def _task_of(description: Mapping[str, Any], data: ExportData | None) -> Task:
    if data and task_class(description.get("name")) is None:
        return data.task
    return stored_task(description)


def _refuse_random_numbers(model: FrozenModel) -> None:
    for node in walk(model.graph.nodes):
        if node.op == "random_uniform":
            place = f" at {node.source}" if node.source else ""
            raise ExportError(
                f"The model draws random numbers in evaluation mode{place}, so its export could "
                "not be checked.",
                "Draw them only if self.training, or take them as an input.",
            )


def _warn_if_defaults_differ(
    runner: ArtifactRunner, path: Path, batches: list[check.CheckBatch], source: Deployable
) -> None:
    """This comes last, since the runtime may crash."""
    try:
        exported = runner.load_with_defaults(path)
        if exported and source.ending:
            check.require_final_results(exported, batches, source.ending)
        elif exported:
            check.largest_difference(exported, batches)
    except ExportError:
        log.warning(
            "With its default settings, the vendor's runtime computes this model wrongly. "
            "unitrain's predict and eval do not use those. "
            "To deploy it, set the runtime up as docs/export.md says."
        )
