"""A CPU backend that builds the programs which a card would get."""

import copy
import math
from typing import Any

from unitrain.backend import Backend

# Those of a Kunlun P800's kernels that the CPU has too.
_KUNLUN_KERNELS = (
    *("batch_norm", "batch_norm_grad", "momentum", "merged_momentum", "adamw"),
    *("cross_entropy_with_softmax", "cross_entropy_with_softmax_grad"),
)


def as_on_a_card(backend: Backend, kind: str = "gpu") -> Backend:
    """Only unitrain takes the device for a card. The kernels that run are the CPU's."""
    card: Any = copy.copy(backend)
    card.eager = copy.copy(backend.eager)
    if backend.name == "mindspore":
        from unitrain_mindspore import chip, fused, graph

        lowerings = fused.for_card(chip.Chip(kind))
        card.graph = graph.Compiler(lowerings, "gpu")
    elif backend.name == "torch":
        import unitrain_torch.chip
        import unitrain_torch.fused
        import unitrain_torch.graph

        lowerings = unitrain_torch.fused.for_card(unitrain_torch.chip.Chip(kind), card.torch_device)
        card.graph = unitrain_torch.graph.Compiler(lowerings, card.torch_device)
    else:
        import paddle

        import unitrain_paddle.chip
        import unitrain_paddle.fused
        import unitrain_paddle.graph

        listed = {name: {"float32"} for name in _KUNLUN_KERNELS}
        lowerings = unitrain_paddle.fused.for_card(unitrain_paddle.chip.Chip(kind, listed=listed))
        card.graph = unitrain_paddle.graph.Compiler(lowerings, paddle.CPUPlace(), is_tuned=False)
    card.eager._lowerings = lowerings
    for runtime in (card.eager, card.graph):
        runtime.runs_ahead, runtime.largest_flat_update = True, math.inf
    return card  # type: ignore[no-any-return]
