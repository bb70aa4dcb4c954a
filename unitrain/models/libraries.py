"""What a backend supplies to read PyTorch's files, and to build models of transformers and timm."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PIL import Image

from unitrain.backend import Provider, providers
from unitrain.backend.versions import check_version
from unitrain.errors import BackendError
from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array, Shape
from unitrain.utils.packages import is_installed

LibraryName = Literal["transformers", "timm"]
TextKind = Literal["classifier", "causal"]

_ELSEWHERE = (
    "Or run `unitrain import` with these settings and output=FILE on a machine that has it, "
    "and give model.pretrained=FILE here."
)


class Classifier(NamedTuple):
    model: Any
    """The library's own model, in float32 and in training mode."""
    head: tuple[str, ...]
    """The names of the variables that depend on the classes."""
    has_head: bool
    """Whether the weights had those, for whatever classes."""


class TextModel(NamedTuple):
    model: Any
    """The library's own model, in float32, in training mode and without a cache."""
    config: dict[str, Any]
    """The config.json that builds it again."""
    unchanged: dict[str, str]
    """For each variable that is one tensor of the weights as it stands, that tensor's name."""
    unset: tuple[str, ...] = ()
    """The variables that the weights did not fill."""
    head: tuple[str, ...] = ()
    """Those, and all others on top of a classifier's body."""
    class_layer: tuple[str, ...] = ()
    """The variables that depend on the classes."""
    learnt_classes: int = 0
    packs: bool = False
    """Whether positions that start again at 0 keep a decoder's samples apart."""


class ImageProcessor(NamedTuple):
    settings: Mapping[str, Any]
    """Those of its file, and its own defaults."""
    apply: Callable[[Image.Image], Array]


class Library(ABC):
    """A library of models. It builds only its own classes, and never a repository's code."""

    @abstractmethod
    def require_classifier(self, config: Mapping[str, Any], source: str) -> None:
        """Refuse a config.json for which it has no image classifier."""

    @abstractmethod
    def load_classifier(
        self, config: Mapping[str, Any], state: State, count: int, input_shape: Shape, source: str
    ) -> Classifier:
        """Build the classifier for `count` classes, and load all but its head strictly."""

    @abstractmethod
    def logits(self, folder: Path, inputs: Mapping[str, Array]) -> Array:
        """Open a saved model strictly with the library's own loader, and evaluate it.

        A folder of peft's adapters is loaded onto the base model that it names.
        """

    def load_text_model(
        self, config: Mapping[str, Any], state: State, count: int | None, source: str
    ) -> TextModel:
        """Build a classifier for `count` classes, or else a causal model, and load it strictly."""
        raise NotImplementedError("This library has no text models.")

    def image_processor(self, folder: Path) -> ImageProcessor:
        raise NotImplementedError("This library keeps its preprocessing in config.json.")


class Hub(ABC):
    @abstractmethod
    def read_pickle(self, path: Path) -> State:
        """Read the tensors of a .pth, .pt or .bin file, and refuse one that would run code."""

    @abstractmethod
    def library(self, name: LibraryName) -> Library: ...


def missing_packages(*names: str) -> list[str]:
    """Return which of these packages, and of the framework that they build on, are absent."""
    return [n for n in (_provider().framework, *names) if not is_installed(n)]


def read_pickle(path: Path) -> State:
    return _hub(f"Reading {path}").read_pickle(path)


def load_library(name: LibraryName, source: str) -> Library:
    hub = _hub(f"{source} is a model of {name}, and importing it", name)
    try:
        return hub.library(name)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendError(
            f"{name} is installed, but importing it fails: {str(error).splitlines()[0]}",
            f"Install versions of PyTorch, torchvision and {name} that belong together.",
        ) from error


def _hub(purpose: str, *libraries: LibraryName) -> Hub:
    provider = _provider()
    if missing := missing_packages(*libraries):
        extra = (*libraries, provider.framework)[0]
        raise BackendError(
            f"{purpose} needs {' and '.join(missing)}.",
            f'Run pip install "unitrain[{extra}]". {_ELSEWHERE}',
        )
    # Before PyTorch 2.6, a file could get code past the weights-only reader.
    if (finding := check_version(provider)).level == "FAILED":
        raise BackendError(finding.text, f"Install such a version. {_ELSEWHERE}")
    hub: Hub = importlib.import_module(str(provider.hub)).hub
    return hub


def _provider() -> Provider:
    for provider in providers().values():
        if provider.hub:
            return provider
    raise BackendError("No backend for PyTorch's models is registered.", "Install unitrain again.")
