"""The `train.*` and `checkpoint.*` settings."""

from dataclasses import dataclass
from typing import Literal

from unitrain.errors import require


def _at_least(least: int, section: str, **settings: int | None) -> None:
    for key, value in settings.items():
        require(value is None or value >= least, f"{section}.{key}", value, f"{least} or more")


@dataclass(frozen=True)
class TrainConfig:
    """The `train.*` settings: the length of a run, and how each step is computed."""

    epochs: int = 5
    """Passes over the training data. Each drops its last short batch."""
    validate_every: int = 1
    """Epochs between validations. The last epoch always ends in one."""
    stop_after: int | None = None
    """Checkpoint and end after this step, leaving the schedule as it is."""
    log_every: int = 20
    """Steps between lines of metrics.jsonl. The first step and the last are logged too."""
    label_smoothing: float = 0.0
    """The share of each label that is spread over all classes, in validation's loss too."""
    accumulate: int = 1
    """Gradient accumulation: compute each batch as this many micro-batches, to save memory. The
    batch size stays the same, and BatchNorm sees one micro-batch.
    """
    clip_norm: float | None = None
    """Gradient clipping: scale the gradients down when their global L2 norm is above this."""
    ema: float | None = None
    """Keep an exponential moving average (EMA) of the weights with this decay, and validate and
    export that.
    """
    patience: int | None = None
    """Early stopping: end the run after this many validations in a row with no better score."""
    deterministic: bool | None = None
    """Draw dropout masks from the seed, alike on all backends, and not on the device.
    Unset: true on CPU."""
    amp: Literal["O0", "O1", "O2"] = "O0"
    """Mixed precision. O0 computes in float32. O1 runs convolutions and matmuls in train.dtype, and
    O2 also keeps the activations between them in it. Weights and the norms' statistics stay
    float32.
    """
    dtype: Literal["float16", "bfloat16"] = "float16"
    """The half precision of train.amp. float16 comes with dynamic loss scaling."""
    jit_level: Literal["O0", "O1"] = "O0"
    """O1 fuses ops in graph mode, and compiles for longer. On torch, it means torch.compile."""
    prefetch: bool = True
    """In graph mode, copy the next batch to the card while it computes this one."""
    sync_bn: bool = False
    """Synchronised BatchNorm: on several cards, use the statistics of the whole batch."""
    detect_anomaly: bool = False
    """Wait for each step, and name the first node that makes a NaN or an infinity."""
    profile: bool = False
    """Record a few steps with the framework's own profiler, in the run's profile/ folder."""
    sanity: bool = False
    """Before training, overfit one batch and check the usual reasons for not converging."""
    fused: bool = True
    """Use the vendors' fused kernels: attention, cross entropy, RMS norm, multi-tensor updates
    and norms in half precision. False computes the same from simple ops."""
    recompute: bool = False
    """Activation recomputation (gradient checkpointing): keep only the input of each of the model's
    blocks, and compute the block again in the backward pass. It saves memory, and costs about one
    more forward pass.
    """
    steps: int | None = None
    """The length of the run in steps, in place of train.epochs."""
    class_weights: tuple[float, ...] | Literal["balanced"] | None = None
    """A factor for each class in the loss, validation's too. balanced gives each class of the
    training data the same total weight."""
    validate_every_steps: int | None = None
    """Steps between validations, in place of train.validate_every. The last step has one too."""
    sampler: Literal["balanced", "weighted"] | None = None
    """How an epoch is drawn. balanced gives each class the same share; weighted follows the
    dataset's attribute sample_weights. Unset: each sample once."""

    def __post_init__(self) -> None:
        _at_least(1, "train", epochs=self.epochs, stop_after=self.stop_after, steps=self.steps)
        _at_least(1, "train", log_every=self.log_every, accumulate=self.accumulate)
        _at_least(1, "train", patience=self.patience, validate_every=self.validate_every)
        _at_least(1, "train", validate_every_steps=self.validate_every_steps)
        is_known = self.sampler in (None, "balanced", "weighted")
        require(is_known, "train.sampler", self.sampler, "balanced or weighted")
        clip, ema = self.clip_norm, self.ema
        require(clip is None or clip > 0, "train.clip_norm", clip, "more than 0")
        require(ema is None or 0 < ema < 1, "train.ema", ema, "between 0 and 1, such as 0.999")

    def is_out_of_patience(self, stale_validations: int) -> bool:
        """Tell whether so many validations with no better score end the run."""
        return self.patience is not None and stale_validations >= self.patience


@dataclass(frozen=True)
class CheckpointConfig:
    """The `checkpoint.*` settings: when checkpoints are written, and which one is read."""

    every: int | None = None
    """Steps between checkpoints, besides those at the ends of epochs."""
    every_epochs: int = 1
    """Epochs between checkpoints. A new best score and the end of the run always get one."""
    keep: int = 2
    """How many of the newest checkpoints stay, besides the best."""
    load: Literal["best", "last"] | int = "best"
    """Which checkpoint of a run is read by eval, export and model.pretrained; or its step."""
    ema: bool = True
    """Whether they read the moving average of the weights, if the run kept one."""
    self_contained: bool = False
    """Keep frozen pretrained weights inside each checkpoint. Otherwise it names their source and
    their hash, and needs that source to open."""
    base: str | None = None
    """Where those weights are now, if they have moved: a path or a Hugging Face id."""
    strict_callbacks: bool = True
    """Refuse to resume if a callback's stored state finds no callback to take it."""

    def __post_init__(self) -> None:
        _at_least(1, "checkpoint", every=self.every, every_epochs=self.every_epochs, keep=self.keep)
