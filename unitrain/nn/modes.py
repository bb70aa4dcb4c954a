"""Evaluating a model in between training steps, with the user's own `eval()` calls kept."""

import contextlib
from collections.abc import Iterator

from unitrain.nn.module import PAUSED, Module


def pause_training(model: Module) -> None:
    """Switch to evaluation, and mark the modules that `resume_training` switches back."""
    for module in model.named_modules().values():
        if module.training:
            vars(module).update({"training": False, PAUSED: True})


def resume_training(model: Module) -> None:
    for module in model.named_modules().values():
        if vars(module).pop(PAUSED, False):
            module.training = True


def trains(module: Module) -> bool:
    return module.training or PAUSED in vars(module)


def is_all_in_evaluation(model: Module) -> bool:
    """Whether `model.eval()` came last. A layer that was added after it does not count."""
    modules = model.named_modules().values()
    return not model.training and not any(vars(module).get("training") for module in modules)


@contextlib.contextmanager
def keeping_modes(model: Module) -> Iterator[None]:
    """Undo the calls of `train()` and `eval()` that are made inside."""
    keys = "training", PAUSED
    flags = {
        module: {key: vars(module)[key] for key in keys if key in vars(module)}
        for module in model.named_modules().values()
    }
    try:
        yield
    finally:
        for module, own in flags.items():
            for key in keys:
                vars(module).pop(key, None)
            vars(module).update(own)
