"""Hydra's side of a sweep: the `hydra.sweeper` settings, and its Optuna plugin.

The plugin samples the swept words as it does under `@hydra.main`, and hands them to a launcher.
That launcher is ours, so a trial is a job like any other.
"""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unitrain.cli.arguments import Arguments
from unitrain.cli.sweep_jobs import MAX_JOBS, Job, Jobs
from unitrain.config.fields import key_of
from unitrain.config.files import config_files
from unitrain.config.overrides import is_swept
from unitrain.config.schema import Config
from unitrain.engine.display import say
from unitrain.errors import ConfigError, UnitrainError, require
from unitrain.utils.yaml_text import escape

_PLUGIN = "hydra_plugins.hydra_optuna_sweeper"
_SWEEPER_KEYS = ("hydra.sweeper.", "hydra/sweeper")
_RESULTS = "optimization_results.yaml"
_SEE_DOCS = "Check the hydra.sweeper settings against docs/sweeps.md."


class SearchError(UnitrainError):
    """A trial, or the whole search, gave no result."""

    exit_code = 1


def compose(arguments: Arguments) -> tuple[DictConfig, list[str]]:
    """Return Hydra's own settings, and the jobs' words with `hydra.sweeper.params` among them."""
    own = [word for word in arguments.words if key_of(word).startswith(_SWEEPER_KEYS)]
    words = [word for word in arguments.words if word not in own]
    chosen = [w.lstrip("+") for w in words if key_of(w) == "experiment" and not is_swept(w)]
    with config_files(arguments.config_dir):
        _store_our_defaults()
        config = _composed(arguments.config_name, own, chosen[-1:])
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    listed = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
    config.hydra.sweeper.params = None
    # As on any command line, the last word for a key wins.
    return config, list({key_of(word): word for word in [*listed, *words]}.values())


def uses_optuna(config: DictConfig) -> bool:
    target: str = config.hydra.sweeper._target_
    if not target.startswith((f"{_PLUGIN}.", "hydra._internal.core_plugins.")):
        raise ConfigError(f"The sweeper {target} is not supported.", "Use basic or optuna.")
    return target.startswith(_PLUGIN)


def _store_our_defaults() -> None:
    """The plugin's own would minimise an accuracy, and give up at the first job that fails."""
    with contextlib.suppress(ModuleNotFoundError):
        schema = importlib.import_module(f"{_PLUGIN}.config").OptunaSweeperConf
        node = schema(direction=None, n_jobs=1, max_failure_rate=1.0)
        ConfigStore.instance().store("optuna", node, "hydra/sweeper")


def _composed(name: str, own: list[str], experiment: list[str]) -> DictConfig:
    # A user's own file may have no place for an experiment in its defaults list.
    faults: list[Exception] = []
    for choice in (experiment, [f"+{word}" for word in experiment], []):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Defaults list is missing `_self_`")
                return hydra.compose(name, [*own, *choice], return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            if "'hydra/sweeper/optuna'" in str(error):
                raise ConfigError(
                    "Hydra's Optuna sweeper is not installed.",
                    'Run pip install "unitrain[optuna]".',
                ) from None
            faults.append(error)
    if isinstance(faults[0].__cause__, UnitrainError):
        raise faults[0].__cause__
    raise ConfigError(_opening(faults[-1]), _SEE_DOCS)


class _Launcher(Launcher):
    def __init__(self, run_trial: Callable[[Sequence[str]], JobReturn]) -> None:
        self._run_trial = run_trial

    def setup(self, **context: Any) -> None:
        """A job composes its own settings."""

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        return [self._run_trial(words) for words in job_overrides]


class Search:
    def __init__(self, hydra_config: DictConfig, swept: Sequence[str], config: Config) -> None:
        self._config = hydra_config
        self._swept = list(swept)
        sweeper = hydra_config.hydra.sweeper
        if not (swept or sweeper.search_space or sweeper.custom_search_space):
            remedy = 'Give a range, as "optimizer.lr=interval(0.01,0.1)".'
            raise ConfigError("Optuna has nothing to search.", remedy)
        for key in ("n_trials", "n_jobs"):
            count = sweeper[key]
            require(1 <= count <= MAX_JOBS, f"hydra.sweeper.{key}", count, f"1 to {MAX_JOBS}")
        rate = sweeper.max_failure_rate
        require(0 <= rate <= 1, "hydra.sweeper.max_failure_rate", rate, "0 to 1")
        self._metrics, sweeper.direction = _objective(config.objective, sweeper.direction)
        # Seeded, the sampler proposes the same trials again, so that those done are not rerun.
        if sweeper.storage is None and sweeper.sampler.get("seed", 0) is None:
            sweeper.sampler.seed = config.seed % 2**32

    def run(self, jobs: Jobs) -> int:
        assert jobs.folder is not None
        self._config.hydra.sweep.dir = escape(str(jobs.folder.local))
        with _plugin_errors(jobs):
            # Only Hydra's own launcher would use the context and the function.
            unused: Any = object()
            sweeper: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=unused, task_function=unused, config=self._config
            )
            sweeper.sweeper.launcher = _Launcher(lambda words: self._trial(jobs, words))
            importlib.import_module("optuna").logging.set_verbosity(logging.WARNING)
            sweeper.sweep(self._swept)
        jobs.folder.publish(_RESULTS)
        goals = zip(self._config.hydra.sweeper.direction, self._metrics, strict=True)
        aim = " and ".join(map(" ".join, goals))
        say(f"Optuna's choice, to {aim}, is in {jobs.folder / _RESULTS}.")
        return 0

    def _trial(self, jobs: Jobs, words: Sequence[str]) -> JobReturn:
        job, result = jobs.run(words), JobReturn(overrides=words, status=JobStatus.COMPLETED)
        if job.summary is None:
            result.status = JobStatus.FAILED
            result.return_value = SearchError(
                f"Job {job.number} failed, with exit code {job.code}.",
                "See its error above. hydra.sweeper.max_failure_rate=1 lets a search go on.",
            )
        else:
            values = [_metric(job, name) for name in self._metrics]
            result.return_value = values[0] if len(values) == 1 else values
        return result


def _objective(named: Sequence[str], direction: object) -> tuple[Sequence[str], list[str]]:
    """Return the metrics, and a direction for each."""
    stated = list(direction) if isinstance(direction, ListConfig) else [direction]
    metrics = named or ["loss" if stated == ["minimize"] else "score"]
    if direction is None:
        stated = [{"score": "maximize", "loss": "minimize"}.get(name) for name in metrics]
    if len(stated) != len(metrics) or not all(way in ("maximize", "minimize") for way in stated):
        raise ConfigError(
            f"hydra.sweeper.direction is {direction or 'unset'}, for {' and '.join(metrics)}.",
            "Set it to maximize or minimize; for several objectives, to a list with one for each.",
        )
    return metrics, list(map(str, stated))


def _metric(job: Job, name: str) -> float:
    summary = job.summary or {}
    if not summary.get("val"):
        raise ConfigError(
            f"Job {job.number} ended before any validation, so Optuna cannot score it.",
            "Give the data a validation split, and let train.stop_after reach an epoch's end.",
        )
    known = {**summary, **summary["val"]}
    numbers = {key: value for key, value in known.items() if type(value) in (int, float)}
    if name not in numbers:
        raise ConfigError(
            f"The objective is {name}, which job {job.number} does not report.",
            f"The choices are {', '.join(numbers)}. With one of them, the job is not run again.",
        )
    return float(numbers[name])


@contextlib.contextmanager
def _plugin_errors(jobs: Jobs) -> Iterator[None]:
    try:
        yield
    except UnitrainError:
        raise
    except Exception as error:
        if jobs.done and not any(job.summary for job in jobs.done.values()):
            raise SearchError("Every trial failed.", "See their errors above.") from None
        # The plugin and Optuna refuse a setting with errors of many kinds.
        raise ConfigError(f"Optuna's sweeper stopped: {_opening(error)}", _SEE_DOCS) from None


def _opening(error: Exception) -> str:
    return " ".join(str(error).partition("Config search path")[0].split())[:300] or repr(error)
