"""The `monitor.*` and `board.*` settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from unitrain.errors import ConfigError, require

Viewer = Literal["tensorboard", "mindinsight"]
SinkName = Literal[Viewer, "mlflow", "wandb"]


@dataclass(frozen=True)
class MonitorConfig:
    """The `monitor.*` settings: events for viewers and trackers, and the report."""

    sinks: tuple[SinkName, ...] = ("tensorboard", "mindinsight")
    """Where events go: files in the run folder for the two viewers, and the trackers mlflow and
    wandb. [] writes none."""
    every: int = 32
    """Steps between events of step timing, histograms and images.
    Loss and learning rate follow train.log_every."""
    histograms_every: int | None = None
    """Steps between histograms of weights and gradients; 0 for none.
    Unset: monitor.every, or the multiple of it that gives a long run at most 200."""
    images_every: int | None = None
    """Steps between pictures of the training batch; 0 for none. Unset: as for histograms."""
    report: bool = True
    """End the run with report.html."""
    report_samples: int = 10_000
    """The most validation samples that the report classifies, to show the mistakes; 0 for none."""
    measure: bool = False
    """Write measurements.json, with speed, peak memory and the machine, as benchmark's runs do."""
    project: str | None = None
    """MLflow's experiment, and W&B's project. Unset: that of their environment variable, else
    unitrain."""
    run_name: str | None = None
    """The name of the tracked run. Unset: that of the run folder."""
    mlflow_uri: str | None = None
    """MLflow's tracking store, with no credentials. Unset: MLFLOW_TRACKING_URI, else MLflow's
    default, mlflow.db in the working folder."""

    def __post_init__(self) -> None:
        names = get_args(SinkName)
        known = set(self.sinks) <= set(names)
        require(known, "monitor.sinks", self.sinks, f"a list of {', '.join(names)}")
        if re.fullmatch(r"[^:]*\.(db|sqlite3?)", uri := self.mlflow_uri or ""):
            raise ConfigError(f"monitor.mlflow_uri is the path {uri}.", f"Write sqlite:///{uri}.")
        if re.search(r"://[^/]*:.*@|^https?://[^/]*@|\?", uri):
            raise ConfigError(
                "monitor.mlflow_uri has a login or a query, and config.yaml would store it.",
                "Put that address into the environment variable MLFLOW_TRACKING_URI instead.",
            )
        require(self.every >= 1, "monitor.every", self.every, "1 or more")
        for key in ("histograms_every", "images_every", "report_samples"):
            value = getattr(self, key)
            require(value is None or value >= 0, f"monitor.{key}", value, "0 or more")


@dataclass(frozen=True)
class BoardConfig:
    viewer: Viewer = "tensorboard"
    """tensorboard or mindinsight."""
    dir: Path | None = None
    """A run folder, or the folder that holds several. Unset: runs."""
    port: int | None = None
    """The viewer's port on loopback. Unset: 6006 for TensorBoard, 8080 for MindInsight."""
    prefix: str = ""
    """The path under which the viewer is served, such as /board behind a proxy."""
    reload: int = 3
    """Seconds between the viewer's looks for new events, up to 300."""
    workspace: Path | None = None
    """Holds the viewers' logs, and the record that `board stop` reads.
    Unset: unitrain/board in the user's cache folder."""
    env: Path | None = None
    """The Python environment that has MindInsight. If there is none at that path, it is set up.
    Unset: mindinsight-env in the workspace."""

    def __post_init__(self) -> None:
        require(self.port is None or 0 < self.port < 65536, "board.port", self.port, "1 to 65535")
        require(1 <= self.reload <= 300, "board.reload", self.reload, "1 to 300")
        parts = self.prefix.strip("/").split("/") if self.prefix.strip("/") else []
        plain = all(re.fullmatch(r"[\w.-]+", part, re.ASCII) and part.strip(".") for part in parts)
        require(plain, "board.prefix", self.prefix, "a path of letters, digits, _, - and .")

    @property
    def folder(self) -> Path:
        return self.dir or Path("runs")
