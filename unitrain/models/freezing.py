"""`model.freeze`."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

from unitrain.errors import ConfigError
from unitrain.interop import ImportedModule
from unitrain.nn import Module

logger = logging.getLogger(__name__)


def freeze(model: Module, patterns: Sequence[str]) -> None:
    """Stop training the parameters whose names match any of the shell-style patterns."""
    parameters = model.parameters()
    for pattern in patterns:
        matches = [name for name in parameters if fnmatchcase(name, pattern)]
        if not matches:
            tops = dict.fromkeys(f"{n.partition('.')[0]}.*" if "." in n else n for n in parameters)
            raise ConfigError(
                f"model.freeze has the pattern {pattern!r}, which matches no parameter.",
                f"A pattern must match whole names. This model's are {', '.join(tops)}.",
            )
        for name in matches:
            parameters[name].trainable = False
    if not patterns:
        return
    trainable = len(model.trainable_parameters())
    if not trainable:
        raise ConfigError("model.freeze leaves nothing to train.", "Leave at least the head out.")
    if isinstance(model, ImportedModule):
        _keep_frozen_statistics(model, patterns)
    logger.info("Froze %d of %d parameter tensors.", len(parameters) - trainable, len(parameters))


def _keep_frozen_statistics(model: ImportedModule, patterns: Sequence[str]) -> None:
    """Our BatchNorm does so by itself. PyTorch's has to be in evaluation mode."""
    for path, module in model.named_modules().items():
        names = [f"{path}.{name}" for name in module.parameters()]
        is_frozen = names and all(any(fnmatchcase(n, p) for p in patterns) for n in names)
        if is_frozen and "running_mean" in module.variables():
            module.eval()
