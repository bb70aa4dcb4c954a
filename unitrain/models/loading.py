"""Loading pretrained weights strictly into everything but a model's head."""

import logging
import math
from collections.abc import Mapping

from unitrain.errors import CheckpointError
from unitrain.models.catalog import MODELS, recognise
from unitrain.models.config import ModelConfig
from unitrain.models.formats.renaming import State
from unitrain.models.vision.resnet import SAME_POOLING, ResNet
from unitrain.models.vision.vit import PATCH_SIZE, VisionTransformer, resize_positions
from unitrain.models.weights import Weights
from unitrain.nn.module import Module, load_variables
from unitrain.ops.variables import Variable

logger = logging.getLogger(__name__)


def load_body(model: Module, config: ModelConfig, weights: Weights) -> None:
    architecture, state = MODELS[config.name], weights.state
    _require_channels(model, f"{architecture.stem}.weight", weights)
    if isinstance(model, ResNet):
        model.adopt_variant(state)
    if isinstance(model, VisionTransformer):
        state = _with_positions_for(model, weights)
    left_out = {name for name in model.variables() if name.startswith(f"{architecture.head}.")}
    if config.mindcv_pooling:
        left_out.add(SAME_POOLING)
    load_strictly(
        {name: v for name, v in model.variables().items() if name not in left_out},
        {name: array for name, array in state.items() if name not in left_out},
        config,
        weights,
    )


def load_strictly(
    variables: Mapping[str, Variable], state: State, config: ModelConfig, weights: Weights
) -> None:
    """Load a part of the weights. An error names their source, and the model that they fit."""
    try:
        load_variables(variables, state)
    except CheckpointError as error:
        raise CheckpointError(
            f"{weights.source} cannot be loaded into {config.name}. {error.cause}",
            other_model_remedy(config, weights) or f"Use weights that were made for {config.name}.",
        ) from error


def other_model_remedy(config: ModelConfig, weights: Weights) -> str | None:
    owner = recognise(weights.state)
    return None if owner in (None, config.name) else f"Use model={owner}, which they fit."


def _require_channels(model: Module, stem: str, weights: Weights) -> None:
    if stem not in weights.state or weights.state[stem].ndim != 4:
        return
    theirs, ours = weights.state[stem].shape[1], model.variables()[stem].shape[1]
    if theirs != ours:
        raise CheckpointError(
            f"{weights.source} takes images of {theirs} channel(s), not {ours}.",
            f"Set data.channels={theirs}.",
        )


def _with_positions_for(model: VisionTransformer, weights: Weights) -> State:
    """Embeddings that cannot be resized stay as they are, for strict loading to report."""
    positions = weights.state.get("pos_embed")
    if positions is None or positions.shape[::2] != model.pos_embed.shape[::2]:
        return weights.state
    # The embeddings are in one row, so their grid has to be inferred. The likeliest comes first.
    patches = positions.shape[1] - 1
    grids = [model.grid, (math.isqrt(patches), math.isqrt(patches))]
    if weights.preprocessing:
        height, width = weights.preprocessing.size
        grids.insert(0, (height // PATCH_SIZE, width // PATCH_SIZE))
    grid = next((grid for grid in grids if math.prod(grid) == patches), model.grid)
    if grid == model.grid:
        return weights.state
    logger.info("Resizing the position embeddings from %dx%d patches to %dx%d.", *grid, *model.grid)
    return weights.state | {"pos_embed": resize_positions(positions, grid, model.grid)}
