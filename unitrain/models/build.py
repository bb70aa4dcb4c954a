"""From a config, and perhaps pretrained weights, to a model."""

from collections.abc import Sequence

from unitrain.models.architecture import require_shipped_network, with_architecture
from unitrain.models.catalog import MODELS, InputShape
from unitrain.models.config import IMPORTED, UNET, ModelConfig
from unitrain.models.freezing import freeze
from unitrain.models.head import load_head
from unitrain.models.imported import build_imported
from unitrain.models.loading import load_body
from unitrain.models.segmentation import build_unet
from unitrain.models.vision.resnet import ResNet, SamePool
from unitrain.models.weights import Weights
from unitrain.nn import Module


def build_model(
    config: ModelConfig,
    *,
    num_classes: int,
    input_shape: InputShape,
    weights: Weights | None = None,
    classes: Sequence[str] | None = None,
    reset_head: bool = True,
    seed: int = 0,
) -> Module:
    """Build, load strictly and freeze. What `weights` do not fill is left for `Module.init`.

    Weights for other classes leave the head unset. Without `reset_head` they are refused instead.
    An imported model has no unset variables, so its new head is drawn here, from `seed`.
    """
    config = with_architecture(config, weights)
    if config.name == IMPORTED:
        assert weights is not None
        return build_imported(config, weights, num_classes, input_shape, classes, reset_head, seed)
    if weights is not None:
        require_shipped_network(weights)
    if config.name == UNET:
        unet = build_unet(config, weights, num_classes, input_shape, classes, reset_head)
        freeze(unet, config.freeze)
        return unet
    model = MODELS[config.name].build(num_classes, input_shape, **config.scales())
    if config.mindcv_pooling and isinstance(model, ResNet):
        model.maxpool = SamePool()
    if weights is not None:
        load_body(model, config, weights)
        load_head(model, config, weights, classes, may_reset=reset_head)
    freeze(model, config.freeze)
    return model
