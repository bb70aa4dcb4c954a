"""`model._target_`, when it may give a framework's model, or register ops as it is imported."""

import sys
from typing import Any

from unitrain.backend import load_backend, providers
from unitrain.config.loading import ResolvedConfig
from unitrain.config.targets import PARTIAL, TARGET, Target, implied_backend, signature_of
from unitrain.engine.checkpoint import Checkpoint
from unitrain.graph.frozen import NATIVE, FrozenModel
from unitrain.interop.bridge import backend_of, bridge_of
from unitrain.interop.imported.module import as_module


def own_model(resolved: ResolvedConfig, **offered: Any) -> Any:
    """Build `model._target_`. A native one starts from the run's seed, and comes back wrapped."""
    config, target = resolved.config, resolved.config.replaced["model"]
    if implied := implied_backend(target):
        # Before the target imports it, so that the framework starts quietly.
        load_backend(implied, config.device)
    function = Target({TARGET: target[TARGET], PARTIAL: True}).build("model", resolved.config_dir)
    parameters = signature_of(function).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    # paddle.vision's functions take it through **kwargs, and would make 1000 classes.
    is_published = implied or _is_in_model_package(target)
    if takes_any and (is_published or config.model.num_classes) and offered.get("num_classes"):
        target = Target({"num_classes": offered["num_classes"], **target})
    for name, provider in providers().items():
        if provider.bridge and provider.framework in sys.modules:
            if config.backend == name:
                # The weights are allocated on the device that is set by then.
                load_backend(name, config.device)
            bridge_of(name).seed(config.seed)
    model = target.build("model", resolved.config_dir, **offered)
    return as_module(model) if backend_of(model) else model


def _is_in_model_package(target: Target) -> bool:
    package = target[TARGET].replace(":", ".").partition(".")[0]
    return any(package in provider.model_packages for provider in providers().values())


def stored_model(resolved: ResolvedConfig, checkpoint: Checkpoint) -> FrozenModel:
    """Restore a run's model. Only a `_target_` that the user names now is ever imported."""
    model, graph = None, checkpoint.graph
    needs_code = graph and any(node.op == NATIVE or "." in node.op for node in graph.nodes)
    if graph and needs_code and "model" in resolved.config.replaced:
        shape = next(iter(graph.inputs.values())).spec.shape[1:]
        count = len(checkpoint.task.get("classes") or ()) or resolved.config.model.num_classes
        image = {"input_shape": shape, "in_channels": shape[0]} if len(shape) == 3 else {}
        model = own_model(resolved, num_classes=count, **image)
    return checkpoint.frozen_model(resolved.config.checkpoint.ema, model)
