"""The root of the settings. Every default lives in a schema, beside the words that explain it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unitrain import optim
from unitrain.benchmark.config import BenchmarkConfig
from unitrain.config.cloud import JobConfig, StorageConfig
from unitrain.config.targets import Target
from unitrain.data import DataConfig
from unitrain.export import ExportConfig
from unitrain.graph.function import Mode
from unitrain.inference import RuntimeConfig
from unitrain.inference.generation_config import GenerateConfig
from unitrain.models import ModelConfig
from unitrain.monitor.config import BoardConfig, MonitorConfig
from unitrain.parity.config import CompareConfig
from unitrain.tasks.predictions import MIN_SCORE, TOP_K
from unitrain.train import CheckpointConfig, TrainConfig

# Sections whose `name` picks the schema. The first of each is the default.
VARIANTS: dict[str, dict[str, type[Any]]] = {
    "optimizer": {
        "momentum": optim.Momentum,
        "nesterov": optim.Nesterov,
        "sgd": optim.SGD,
        "adam": optim.Adam,
        "adamw": optim.AdamW,
    },
    "schedule": {
        "cosine": optim.Cosine,
        "constant": optim.Constant,
        "linear": optim.Linear,
        "step": optim.Step,
        "one_cycle": optim.OneCycle,
        "plateau": optim.Plateau,
    },
}

# The sections that `section=NAME` replaces with a file of conf/.
GROUPS = ("model", "data", "optimizer", "schedule")

# The keys that keep their meaning in a section with a `_target_`. All others are its arguments.
NOT_ARGUMENTS = {
    "model": ("num_classes", "pretrained", "freeze"),
    "data": ("batch_size", "workers"),
}

# Keys below these cannot be checked before it is known whether they are a `_target_`'s arguments.
OPEN_SECTIONS = (*GROUPS, "task", "callbacks")


@dataclass(frozen=True, kw_only=True)
class Config:
    backend: str | None = None
    """mindspore, paddle or torch. Unset: the first of these that is installed and runs on the
    device."""
    device: str = "cpu"
    """cpu, gpu, ascend, xpu, or custom for a Paddle plug-in's; xpu:1 names a card."""
    devices: int | tuple[int, ...] = 1
    """How many cards of each host to train on, or which, as [0,1,2,3]. On CPU, processes."""
    nodes: int = 1
    """How many hosts train together. Each runs the same command, but for node_rank."""
    node_rank: int = 0
    """Which host this is, from 0. Host 0 writes the run folder."""
    master: str | None = None
    """HOST:PORT of host 0, where the hosts meet."""
    mode: Mode = "graph"
    """graph compiles the step. eager runs op by op, for print, pdb and branching on values."""
    seed: int = 0
    """Decides the initial weights, the order of the data, augmentation and dropout."""
    out: Path | None = None
    """The run folder; the same command again resumes it. Unset: a fresh one under runs/."""
    run: Path | None = None
    """The run that eval, predict and export read. Unset: they take model and model.pretrained."""
    artifact: Path | None = None
    """An exported model, for eval and predict to read in place of a run."""
    input: Path | None = None
    """The image, the folder of images, or the file that another task reads, for predict. For
    generate, a file of prompts."""
    prompt: str | None = None
    """The text for generate. It is taken exactly as typed."""
    top_k: int = TOP_K
    """How many classes predict gives for each image."""
    min_score: float = MIN_SCORE
    """The score threshold of the boxes that predict reports."""
    pictures: Path | None = None
    """A folder in which predict draws each image with its boxes, or with its mask."""
    masks: Path | None = None
    """The folder in which predict writes a segmentation model's masks. Unset: predicted_masks."""
    coco_results: Path | None = None
    """A file in which eval lists a detector's boxes, in COCO's format for results."""
    output: Path | None = None
    """The exported model, check-data's picture, or the results of another command."""
    a: str | None = None
    """One side of compare: BACKEND[:DEVICE][:MODE][:PRECISION], an export or a recording."""
    b: str | None = None
    """The other side. Unset, the two sides are the two backends on CPU."""
    objective: tuple[str, ...] = ()
    """The validation metric that Optuna optimises in a sweep, or several. Unset: the task's score,
    such as top1; with hydra.sweeper.direction=minimize, the loss."""
    task: Target | None = None
    """The kind of problem, as task._target_=MODULE.NAME with its arguments as task.NAME=VALUE.
    Unset: the model's, such as classification. model, data, optimizer and schedule take a
    _target_ too."""
    callbacks: dict[str, Target | None] = field(default_factory=dict)
    """Your own callbacks, each under a name of your choice: callbacks.NAME._target_=MODULE.CLASS,
    with its arguments beside that. callbacks.NAME=null turns one off."""
    replaced: dict[str, Target] = field(default_factory=dict, metadata={"derived": True})
    """The sections that have a `_target_`. Their schemas then hold only `NOT_ARGUMENTS`."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    task_settings: dict[str, Any] = field(default_factory=dict)
    """Stands for the sections that tasks bring, by their names."""
    optimizer: optim.Optimizer
    schedule: optim.Schedule
    train: TrainConfig = field(default_factory=TrainConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    export: ExportConfig = field(default_factory=ExportConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    generate: GenerateConfig = field(default_factory=GenerateConfig)
    compare: CompareConfig = field(default_factory=CompareConfig)
    monitor: MonitorConfig = field(default_factory=MonitorConfig)
    board: BoardConfig = field(default_factory=BoardConfig)
    storage: StorageConfig = field(default_factory=StorageConfig)
    job: JobConfig = field(default_factory=JobConfig)
    sides: tuple[str, ...] = ()
    """Where benchmark trains, each as BACKEND[:DEVICE][:MODE][:PRECISION]. The others are judged
    against the first. Unset: the side of backend and device, else the two backends on CPU."""
    seeds: int = 3
    """How many runs benchmark makes on each side, with the seeds from seed on."""
    benchmark: BenchmarkConfig = field(default_factory=BenchmarkConfig)
