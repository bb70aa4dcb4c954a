"""`--multirun`: many jobs, each in a fresh process and a folder of its own."""

import itertools
from collections.abc import Sequence

from unitrain.cli import sweep_hydra
from unitrain.cli.arguments import Arguments
from unitrain.cli.preflight import require_trainable
from unitrain.cli.sweep_folder import folder_of
from unitrain.cli.sweep_jobs import MAX_JOBS, Jobs, load_job
from unitrain.cli.sweep_table import results_table
from unitrain.cloud import environment
from unitrain.config.loading import ResolvedConfig
from unitrain.config.overrides import alternatives_of, is_swept, samples_of
from unitrain.distributed.placement import Placement
from unitrain.engine.display import say
from unitrain.errors import ConfigError


def run_sweep(arguments: Arguments) -> int:
    """A job that fails does not stop the others. A grid's exit code is the highest of theirs."""
    if Placement.from_environment().world > 1:
        raise ConfigError(
            "--multirun was started by a launcher, once for each card.",
            "Start it once, with devices=N; it then launches each job itself.",
        )
    hydra_config, words = sweep_hydra.compose(arguments)
    swept = [word for word in words if is_swept(word)]
    fixed = [word for word in words if word not in swept]
    searches = sweep_hydra.uses_optuna(hydra_config)
    grid = _examples(swept) if searches else _grid(swept)
    # Loading every job first finds a mistake in the last one before the first has run.
    loaded, *others = [load_job(arguments, [*fixed, *values]) for values in grid]
    trains = arguments.command == "train" and not arguments.show_config
    for job in (loaded, *others) if trains else ():
        require_trainable(job.config, arguments, job.config.nodes)
    if others and arguments.action == "submit":
        raise ConfigError(
            "The cloud jobs of a sweep would share one run folder.",
            "Submit each with a command and an out= of its own.",
        )
    if trains and (hosts := _hosts_of_platform(loaded)):
        fixed += hosts
        loaded = load_job(arguments, [*fixed, *grid[0]])
    config = loaded.config
    if len(grid) > 1 and config.output is not None:
        raise ConfigError("Every job would write the same output.", "Leave output out.")
    search = sweep_hydra.Search(hydra_config, swept, config) if searches else None
    if search and (not trains or config.nodes > 1):
        raise ConfigError(
            "Optuna needs each job's validation, so it drives only train, on one host.",
            "Leave hydra/sweeper=optuna out, and list the values as key=a,b,c.",
        )
    # Host 0 alone writes run folders.
    folder = folder_of(config) if trains and config.node_rank == 0 else None
    with Jobs(arguments, fixed, folder).held() as jobs:
        try:
            if search:
                return search.run(jobs)
            return max(jobs.run(values).code or 0 for values in grid)
        finally:
            if jobs.done and not arguments.show_config:
                say(results_table(jobs.done, folder))


def _hosts_of_platform(loaded: ResolvedConfig) -> list[str]:
    if not environment.in_job():
        return []
    given = environment.job_settings(loaded.stated, loaded.config.device, trains=True)
    return [f"{key}={given[key]}" for key in ("nodes", "node_rank") if key in given]


def _grid(swept: Sequence[str]) -> list[tuple[str, ...]]:
    choices = [alternatives_of(word, MAX_JOBS + 1) for word in swept]
    grid = list(itertools.islice(itertools.product(*choices), MAX_JOBS + 1))
    if len(grid) > MAX_JOBS:
        raise ConfigError(f"The sweep has more than {MAX_JOBS} jobs.", "Sweep fewer values.")
    return grid


def _examples(swept: Sequence[str]) -> list[tuple[str, ...]]:
    """Return a few points of a search space, which between them show each listed value."""
    samples = [samples_of(word) for word in swept]
    turns = range(max(map(len, samples), default=1))
    return [tuple(values[turn % len(values)] for values in samples) for turn in turns]
