"""Text models that come from transformers through the importer, or from a saved import."""

from collections.abc import Collection
from pathlib import Path

from unitrain import interop, nn
from unitrain.errors import CheckpointError
from unitrain.interop import ImportedModule
from unitrain.models.formats.model_configs import refuse_own_code
from unitrain.models.imported import info_of, update_info
from unitrain.models.libraries import TextKind, load_library, missing_packages
from unitrain.models.text.calling import PACKS
from unitrain.models.text.head import HeadRequest
from unitrain.nn.loading import load_variables

_CLASS_LAYER = "class_layer"
"""The key, in the model's metadata, of the variables whose shapes depend on the classes."""


def import_text_model(request: HeadRequest, kind: TextKind, seed: int) -> ImportedModule:
    obstacle = _why_not_from_file(request, kind)
    if obstacle is None:
        model, theirs = _from_file(request)
    elif request.info.file and missing_packages("transformers"):
        raise obstacle
    else:
        model, theirs = _from_library(request, kind, seed)
    if kind == "classifier":
        info, is_new = info_of(model), not request.keeps(theirs)
        if is_new:
            _draw(model, model.metadata[_CLASS_LAYER], seed)
        update_info(model, **request.recorded(info.config or {}, info.head, is_new))
    return model


def _why_not_from_file(request: HeadRequest, kind: TextKind) -> CheckpointError | None:
    info, source = request.info, request.weights.source
    again = "Where PyTorch is installed, run `unitrain import` again with this training's settings."
    if info.file is None or not Path(info.file).is_file():
        cause = f"The graph of {source} is in {info.file}, which is not there."
        return CheckpointError(cause, f"Copy that file back. {again}")
    saved, wanted = (
        f"a classifier of {count} classes" if count else "a language model"
        for count in (info.num_classes, kind == "classifier" and request.count)
    )
    if saved != wanted:
        return CheckpointError(f"{source} was imported as {saved}, not as {wanted}.", again)
    return None


def _from_file(request: HeadRequest) -> tuple[ImportedModule, int]:
    """Return the model, and the number of classes that its head has learnt."""
    info, state = request.info, request.weights.state
    assert info.file is not None
    model = interop.load_imported(info.file)
    untrained = {name: model.variables()[name].numpy() for name in info.head if name not in state}
    model.load_state({**untrained, **state})
    model.metadata.update(info.as_metadata())
    return model, 0 if untrained else info.num_classes or 0


def _from_library(request: HeadRequest, kind: TextKind, seed: int) -> tuple[ImportedModule, int]:
    config, source = request.config, request.weights.source
    refuse_own_code(config, source)
    state = request.info.with_file_names(request.weights.state)
    if not request.is_from_classifier:
        state = {name: x for name, x in state.items() if not name.startswith("classifier.")}
    count = request.count if kind == "classifier" else None
    loaded = load_library("transformers", source).load_text_model(config, state, count, source)
    model = interop.from_torch(loaded.model)
    model.metadata |= {PACKS: loaded.packs, _CLASS_LAYER: list(loaded.class_layer)}
    update_info(model, config=loaded.config, head=loaded.head)
    _draw(model, loaded.unset, seed)
    # A variable that is set from the file's own tensor can be left out of checkpoints.
    variables = {n: v for n, v in model.variables().items() if n in loaded.unchanged}
    load_variables(variables, {name: state[loaded.unchanged[name]] for name in variables})
    return model, loaded.learnt_classes


def _draw(model: ImportedModule, names: Collection[str], seed: int) -> None:
    """Initialise as the shipped models do, so that the values depend on the seed alone."""
    matrices = nn.init.normal((info_of(model).config or {}).get("initializer_range") or 0.02)
    for name, variable in model.variables().items():
        if name in names:
            vectors = nn.init.ones if name.endswith(".weight") else nn.init.zeros
            variable.reset(matrices if variable.ndim > 1 else vectors)
    model.init(seed)
