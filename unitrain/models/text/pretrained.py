"""A pretrained text model and its tokenizer, by one call each."""

from collections.abc import Sequence

from unitrain.data.text import Tokenizer
from unitrain.errors import CheckpointError
from unitrain.models.adapters import BASE
from unitrain.models.adapting import adapt_for_training, head_layers
from unitrain.models.architecture import with_architecture
from unitrain.models.config import IMPORTED, ModelConfig
from unitrain.models.libraries import TextKind
from unitrain.models.text.building import build_text_model
from unitrain.models.text.families import kind_of
from unitrain.models.weights import Weights, read_weights
from unitrain.nn import Module


def load_text_model(
    source: str,
    kind: TextKind | None = None,
    *,
    classes: Sequence[str] | None = None,
    seed: int = 0,
) -> tuple[Module, Tokenizer]:
    """Load a Hugging Face id, or a folder of transformers or peft.

    Args:
        kind: "classifier" or "causal". By default a classifier if there are `classes`, and else
            what the model was saved as.
        classes: If the model has a head for others, or none, a new one is drawn from `seed`.
    """
    weights = read_weights(source, "auto")
    config, tokenizer = with_architecture(ModelConfig("auto"), weights), tokenizer_of(weights)
    kind = kind or ("classifier" if classes else kind_of(weights.config))
    imported = config.name == IMPORTED
    model = build_text_model(weights, kind, imported=imported, classes=classes, seed=seed)
    vars(model)["metadata"][BASE] = weights.address
    vars(model)["head_layers"] = head_layers(model, config)
    adapt_for_training(model, config, weights)
    return model, tokenizer


def tokenizer_of(weights: Weights) -> Tokenizer:
    if weights.tokenizer is not None:
        return weights.tokenizer
    if weights.folder is None:
        raise CheckpointError(
            f"{weights.source} has no tokenizer.",
            "Give model.pretrained= a text model: a Hugging Face id, its folder, or a run.",
        )
    return Tokenizer.from_folder(weights.folder)
