"""What plain PyTorch computes, for an imported model to match."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from tests.importing.trials import LEARNING_RATE, MOMENTUM, STEPS, Reference, loss_weights
from unitrain import interop

EXAMPLE = (2, 6)
"""The batch size and the length of the example. The comparison uses others."""
OTHER = (5, 9)


def without_dropout(model):
    for module in model.modules():
        for name, value in vars(module).items():
            if type(value) is float and (name == "p" or "drop" in name):
                setattr(module, name, 0.0)
    return model


def imported_and_reference(architecture):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = without_dropout(architecture.build()).train(architecture.trains)
    imported = interop.from_torch(model, **architecture.inputs(rng, *EXAMPLE))
    steps = STEPS if architecture.trains else 1
    return imported, reference_of(model, [architecture.inputs(rng, *OTHER) for _ in range(steps)])


def reference_of(model, batches):
    """In float64, and in float32 to show how far PyTorch's own rounding goes."""
    exact, rounded = (_trained(model, batches, dtype) for dtype in (torch.float64, torch.float32))
    return Reference(batches, exact, rounded)


def _trained(model, batches, dtype):
    model, results = copy.deepcopy(model).to(dtype), {}
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizer = torch.optim.SGD(parameters.values(), LEARNING_RATE, MOMENTUM)

    def outputs_of(batch):
        tensors = {name: torch.tensor(x) for name, x in batch.items()}
        result = model(
            **{n: x.to(dtype) if x.is_floating_point() else x for n, x in tensors.items()}
        )
        return [y for y in tree_leaves(result) if isinstance(y, torch.Tensor)]

    def note(kind, tensors):
        results.setdefault(kind, {name: x.detach().double().numpy().copy() for name, x in tensors})

    for batch in batches:
        outputs = outputs_of(batch)
        optimizer.zero_grad()
        sum((y * torch.tensor(loss_weights(y.shape))).sum() for y in outputs).backward()
        for parameter in parameters.values():
            parameter.grad = (
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            )
        note("outputs", enumerate(outputs))
        note("gradients", ((name, p.grad) for name, p in parameters.items()))
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimizer.step()
    note("state", model.state_dict().items())
    model.eval()
    note("evaluation", enumerate(outputs_of(batches[0])))
    return results
