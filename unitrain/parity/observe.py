"""What runs in a side's own process."""

import functools
import importlib.metadata
import sys
from pathlib import Path

import numpy as np

from unitrain.backend import Backend, load_backend, providers
from unitrain.errors import BackendError, ConfigError
from unitrain.inference import load_artifact
from unitrain.inference.metadata import PROBABILITIES, ExportMetadata
from unitrain.ops.spec import Array
from unitrain.parity.nodes import NodeWalk, Prober
from unitrain.parity.readings import Observation, perturbed
from unitrain.parity.recording import Plan, Recording
from unitrain.parity.sides import ROUNDING, Export, Live
from unitrain.parity.whole_step import (
    PROBED_STEP,
    SHAKE,
    Seen,
    WholeStepCheck,
    output_place,
    whole,
    with_noise,
)


class Observer:
    """It keeps its compiled programs, so another seed of the same model costs no compilation."""

    def __init__(self, side: Live, backend: Backend) -> None:
        self._side = side
        self._backend = backend
        self._prober = Prober(backend, side)
        self._whole_step: WholeStepCheck | None = None

    def everything(self, path: Path, leads: bool) -> Observation:
        observation = self._blank()
        with Recording(path, "a" if leads else "r") as recording:
            plan = Plan.read(recording)
            whole_step = self._whole_step_of(plan)
            if leads:
                whole_step.lead(plan, recording)
            observation.readings |= whole_step.readings(plan, recording)
            for graph, step in ((plan.steps[PROBED_STEP], PROBED_STEP), (0, 0)):
                layout, rounding = whole_step.layouts[graph], observation.rounding
                walk = NodeWalk(layout, self._prober, recording, rounding, leads)
                inputs = plan.inputs(recording, graph, step, plan.lr)
                observation.readings.update(walk.readings(inputs))
            if leads:
                recording.put_observation(observation)
        return observation

    def outputs(self, path: Path) -> Observation:
        observation = self._blank()
        with Recording(path) as recording:
            plan = Plan.read(recording)
            observation.readings = self._whole_step_of(plan).evaluation_readings(plan, recording)
        return observation

    def _whole_step_of(self, plan: Plan) -> WholeStepCheck:
        if self._whole_step is None or self._whole_step.digest != plan.digest:
            self._whole_step = WholeStepCheck(plan, self._backend, self._side)
        return self._whole_step

    def _blank(self) -> Observation:
        framework = providers()[self._side.backend].framework
        versions = {framework: str(getattr(sys.modules.get(framework), "__version__", ""))}
        return Observation(str(self._side), ROUNDING[self._side.precision], _with_ours(versions))


def _with_ours(versions: dict[str, str]) -> dict[str, str]:
    return {**versions, "unitrain": importlib.metadata.version("unitrain")}


@functools.cache
def _observer(side: Live) -> Observer:
    try:
        backend = load_backend(side.backend, side.device)
    except BackendError as error:
        # A side names its own device, and device= is refused beside a=.
        remedy = error.remedy.replace("device=cpu", f"the side {side.backend}:cpu")
        raise BackendError(error.cause, remedy) from None
    if side.precision not in (precisions := ("float32", *backend.half_precisions)):
        raise ConfigError(
            f"{side.backend} on {side.device} cannot compute in {side.precision}.",
            f"Use {' or '.join(precisions)} for that side.",
        )
    return Observer(side, backend)


def check_side(side: Live) -> None:
    _observer(side)


def observe_everything(side: Live, path: Path, leads: bool) -> Observation:
    return _observer(side).everything(path, leads)


def observe_outputs(side: Live | Export, path: Path) -> Observation:
    if isinstance(side, Live):
        return _observer(side).outputs(path)
    model = load_artifact(side.path)
    with Recording(path) as recording:
        plan = Plan.read(recording)
        inputs = plan.inputs(recording, 0, 0)
    _require_same_ports(side, model.card, plan)

    def run(share: float) -> Seen:
        shaken = {name: perturbed(x, share, str(side), name) for name, x in inputs.items()}
        for name, output in model(**_as_exported(shaken, plan, model.card)).items():
            yield whole(output_place(name), output)

    return Observation(str(side), ROUNDING["float32"], _with_ours({}), with_noise(run, SHAKE))


def _require_same_ports(side: Export, metadata: ExportMetadata, plan: Plan) -> None:
    graph = plan.graphs[0]
    theirs = {port.name for port in (*metadata.inputs, *metadata.outputs)}
    if theirs != (ours := {*graph.inputs, *graph.outputs}):
        raise ConfigError(
            f"{side} has {', '.join(sorted(theirs))}; the model has {', '.join(sorted(ours))}.",
            "Export it without export.softmax."
            if PROBABILITIES in theirs
            else "Compare an export with the run that it was made from.",
        )


def _as_exported(
    inputs: dict[str, Array], plan: Plan, metadata: ExportMetadata
) -> dict[str, Array]:
    """An export may normalise its images by itself, and then takes them as they were before."""
    ours, theirs = plan.task.get("preprocessing"), metadata.task.get("preprocessing")
    if not ours or not theirs or "image" not in inputs:
        return inputs
    mean, std, their_mean, their_std = (
        np.reshape(each[key], (-1, 1, 1)) for each in (ours, theirs) for key in ("mean", "std")
    )
    return {**inputs, "image": (inputs["image"] * std + mean - their_mean) / their_std}
