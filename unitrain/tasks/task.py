"""What differs between kinds of problem. The trainer itself knows nothing of labels."""

from __future__ import annotations

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from PIL import Image

from unitrain.data import Batch, DataConfig, Dataset, Preprocessing, Sample
from unitrain.data.text import Tokenizer
from unitrain.errors import ConfigError, DataError
from unitrain.models import Weights
from unitrain.nn import Module
from unitrain.ops.spec import Array, as_array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Tracked
from unitrain.tasks.class_weights import ClassWeights
from unitrain.tasks.ending import Ending
from unitrain.tasks.predictions import PredictInput, Prediction, Predictions, PredictOptions
from unitrain.utils.html import Html
from unitrain.utils.text import read_text

Tally = Array | list[Array]
"""Arrays are added up, and lists are joined."""
Tallies = Mapping[str, Any]


class TextSetup(NamedTuple):
    """How texts become a model's input."""

    tokenizer: Tokenizer
    max_length: int | None
    max_positions: int | None
    columns: Sequence[str] = ()
    packed: bool = False


class TaskSetup(NamedTuple):
    """What the command line knows when it creates a shipped task."""

    settings: Any
    """An instance of the task's `settings_schema`."""
    classes: Sequence[str]
    num_classes: int | None
    preprocessing: Preprocessing | None
    label_smoothing: float
    weights: Weights | None
    train: Dataset | None
    """None if the weights are to be used as they are."""
    text: TextSetup | None = None
    class_weights: ClassWeights = None


class Task(Tracked, ABC):
    """A kind of problem: how samples, a model's outputs, the loss and the metrics fit together.

    A subclass sets `inputs`, and writes `collate`, `predict` and `loss`. The other hooks have
    defaults. A batch is named arrays, each with one row for a sample; so are the model's outputs.
    """

    inputs: tuple[str, ...]
    """The arrays of a batch that `predict` reads, which are the inputs of an export."""
    free_input_axes: Mapping[str, Mapping[int, str]] = MappingProxyType({})
    """Names the axes of inputs that exports leave free, as `{"ids": {1: "L"}}`. Axes whose sizes
    vary in training are free without this."""

    registered_name: ClassVar[str] = ""
    settings_schema: ClassVar[type[Any] | None] = None
    """The dataclass of a shipped task's settings, which are the section `registered_name`."""
    data_kinds: ClassVar[tuple[str, ...]] = ()
    """The values of `data=` that suit it. Empty: any."""
    text_model_kind: ClassVar[Literal["classifier", "causal"] | None] = None
    """What a pretrained text model is built as. None for a task that reads no text."""
    predict_options: ClassVar[tuple[str, ...]] = ()
    """The fields of `PredictOptions` that it reads."""
    output_options: ClassVar[tuple[str, ...]] = ()
    """Which of `pictures`, `masks` and `coco_results` it can write."""
    max_predict_batch: ClassVar[int] = sys.maxsize
    """The most inputs that a predictor runs at once."""
    takes_class_weights: ClassVar[bool] = False
    """Whether `from_setup` reads `train.class_weights`."""
    picture_suffix: ClassVar[str] = ".png"
    sanity_fitted_share: ClassVar[float] = 0.1
    """A batch is fitted when this much is left of the way from the first loss to the least."""
    # Words for messages.
    model_noun, model_role = "model for another task", "is for another task"
    inputs_noun, targets_noun = "inputs", "targets"

    @abstractmethod
    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Join samples into a batch. It may run in a worker, so the task must be picklable."""

    @abstractmethod
    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Call the model on the arrays that `inputs` names, and return its outputs by name."""

    @abstractmethod
    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        """Return the loss as a sum and a count, so that micro-batches add up exactly."""

    def training_outputs(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return what `loss` reads in a training step, if less than `predict`'s outputs will do."""
        return self.predict(model, inputs)

    def count_tokens(self, batch: Batch) -> int | None:
        """Count a batch's tokens without the padding, for `tokens_per_second`."""
        return None

    def prepare(self, outputs: Mapping[str, Array]) -> None:
        """Look at the model's outputs for one batch, before training or evaluation starts."""

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> Mapping[str, Tally]:
        """Count what `metrics` needs. The tallies of all validation batches are added up."""
        return {}

    def device_targets(self) -> Sequence[str] | None:
        """Name the arrays of a batch that `loss` and `tally_on_device` read, to keep the outputs
        on the device in validation. With None, they are downloaded for `loss` and `tally`."""
        return None

    def tally_on_device(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """Like `tally`, but in `unitrain.ops`, and sums only."""
        return {}

    def check_tallies(self, first_tallies: Callable[[], Tallies]) -> None:
        """Call `first_tallies` to have `metrics` tried before training, on a few batches."""

    def metrics(self, tallies: Tallies) -> dict[str, Any]:
        """Return what a validation reports besides `count` and `loss`."""
        return {}

    def metrics_of_loss(self, loss: float, count: float) -> dict[str, Any]:
        """Return the metrics that follow from the mean loss and its count."""
        return {}

    def score(self, metrics: Mapping[str, Any]) -> float:
        """Score a validation. The checkpoint with the highest score is the best."""
        return -float(metrics["loss"])

    def describe(self) -> dict[str, Any]:
        """Return plain data that checkpoints and exports carry along."""
        return {"name": self.registered_name or type(self).__name__}

    @classmethod
    def describes(cls, description: Mapping[str, Any]) -> bool:
        """Tell whether a stored description is of this class."""
        return description.get("name") == (cls.registered_name or cls.__name__)

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Task:
        """Restore the task from what `describe` returned."""
        return cls()

    @classmethod
    def takes_over(cls, usual: str, train: Dataset | None, weights: Weights | None) -> bool:
        """Whether this data, or without any these weights, need it in place of the task `usual`."""
        return False

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> Task:
        """Create a shipped task from the command line's settings, data and weights."""
        return cls()

    @classmethod
    def default_settings(cls, data: str, has_lora: bool) -> dict[str, Any]:
        """Return the settings that suit such `data=`, by section. The user's go over them."""
        return {}

    def with_stated_settings(self, stated: Mapping[str, Any]) -> Task:
        """Apply the keys of `settings_schema` that a user gives for a trained model."""
        return self

    def with_data_settings(self, data: DataConfig) -> Task:
        """Apply the keys of `data` that change how `predict` reads its input."""
        return self

    def data_arguments(self) -> dict[str, Any]:
        """Return the arguments of `load_data` that make new data suit the trained model."""
        return {}

    def as_pretrained(self, state: dict[str, Array], source: str) -> Weights:
        """Return a run's `state` with its classes and preprocessing, to start another run from."""
        known = self.data_arguments()
        parts = state, known.get("preprocessing"), known.get("classes"), source
        return Weights(*parts, tokenizer=known.get("tokenizer"))

    def with_nms(self, min_score: float) -> tuple[Task, Ending]:
        """For `export.nms`: the task that reads such an export, and what the export ends in."""
        raise ConfigError(
            f"export.nms is for detectors, and this is a {self.model_noun}.", "Leave it out."
        )

    def require_predictable(self) -> None:
        """Refuse to predict if something that `read_predict_inputs` needs is missing."""

    def read_predict_inputs(self, path: Path) -> Iterator[PredictInput | Prediction]:
        """Yield the samples at `path`, and a prediction with an `error` for each bad one."""
        for line, text in enumerate(read_text(path).split("\n"), start=1):
            try:
                if text.strip():
                    fields = json.loads(text)
                    arrays = {name: stacked(name, [fields[name]])[0] for name in self.inputs}
                    yield PredictInput(path, arrays, line)
            except (DataError, KeyError, RecursionError, TypeError, ValueError) as found:
                error = f"it is no JSON object with numbers for {', '.join(self.inputs)}"
                if isinstance(found, json.JSONDecodeError):
                    error += f" ({found.msg}, at column {found.colno})"
                yield Prediction(path, error=error, line=line)

    def collate_predict_inputs(self, samples: Sequence[PredictInput]) -> Batch:
        """Join the inputs of `predict` into a batch. Override it if they need padding."""
        remedy = "Set data.batch_size=1, or pad them in the task's collate_predict_inputs."
        return {n: stacked(n, [each.arrays[n] for each in samples], remedy) for n in self.inputs}

    def make_prediction(
        self, sample: PredictInput, outputs: Mapping[str, Array], options: PredictOptions
    ) -> Prediction:
        """`outputs` are that one sample's."""
        values = {name: output.tolist() for name, output in outputs.items()}
        return Prediction(sample.file, values=values, line=sample.line)

    def draw_prediction(self, prediction: Prediction) -> Image.Image:
        """Return the picture that `predict pictures=` writes for a sample."""
        raise ConfigError(f"{type(self).__name__} draws no pictures.", "Add draw_prediction to it.")

    def draw_mask(self, prediction: Prediction) -> Image.Image:
        """Return the content of a mask file, for a task whose predictions have a `mask`."""
        raise ConfigError(f"{type(self).__name__} writes no masks.", "Add draw_mask to it.")

    def eval_results_writer(self, dataset: Dataset) -> Callable[[Tallies, Path], str] | None:
        """Return a function that writes each sample's results, and says what it wrote."""
        return None

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        """The model runs on some of the `available` samples only as `predictions` is read."""
        return []

    def sanity_least_loss(self, batch: Batch) -> float:
        """Return the least loss that a model could reach on the batch, for `train.sanity`."""
        return 0.0

    def sanity_first_loss(
        self, loss: float, predict: Callable[[], Mapping[str, Array]]
    ) -> tuple[str, str | None]:
        """Say how the first loss compares with what is expected, and give a remedy if it is off."""
        return f"{loss:.4g}.", None


def overrides(task: Task, base: type, *methods: str) -> bool:
    return any(getattr(type(task), name) is not getattr(base, name) for name in methods)


def stacked(name: str, values: Sequence[Any], remedy: str = "Pad or crop them to one.") -> Array:
    shapes = {np.shape(value) for value in values}
    if len(shapes) > 1:
        raise DataError(
            f"The samples' {name} has several shapes, such as {min(shapes)} and {max(shapes)}.",
            remedy,
        )
    array = np.stack(values)
    if array.dtype.kind not in "fiub":
        raise DataError(f"A sample's {name} is {array.item(0)!r}.", "Encode it as numbers.")
    return as_array(array)
