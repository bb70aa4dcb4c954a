"""`benchmark`: train one recipe on several sides and seeds, or join such benchmarks, and judge."""

import dataclasses
import json
import signal
from pathlib import Path
from typing import Any, TypeVar, cast

from unitrain.backend import providers
from unitrain.backend.versions import framework_version
from unitrain.benchmark import report
from unitrain.benchmark.joining import join
from unitrain.benchmark.results import Results, SideResults
from unitrain.benchmark.verdict import Verdict, judge
from unitrain.cli.arguments import Arguments
from unitrain.cli.benchmark_plan import Side, require_usable, setup_of, shared_recipe, sides_of
from unitrain.cli.sweep_folder import SweepFolder, folder_of
from unitrain.cli.sweep_jobs import MAX_JOBS, run_process
from unitrain.config.fields import key_of
from unitrain.config.loading import ResolvedConfig
from unitrain.engine.display import say
from unitrain.engine.recipe import recipe_changes
from unitrain.errors import CheckpointError, ConfigError, UnitrainError, require
from unitrain.monitor import measurements
from unitrain.monitor.measurements import Measurements
from unitrain.utils.files import write_json
from unitrain.utils.signals import Interrupted
from unitrain.utils.typed_json import from_json

PLAN = "plan.json"

_Stored = TypeVar("_Stored")


@dataclasses.dataclass
class _Plan:
    """What the runs in a folder were started with. It outlives a command with fewer sides."""

    recipe: dict[str, Any]
    setups: dict[str, dict[str, Any]]
    seeds: list[int]


def run(resolved: ResolvedConfig, arguments: Arguments) -> int:
    # As an exception, SIGTERM also ends the processes that check the sides and the data.
    previous = signal.signal(signal.SIGTERM, _stop)
    try:
        return (_join if arguments.action == "join" else _train)(resolved, arguments)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _stop(number: int, frame: object) -> None:
    raise Interrupted("The benchmark was stopped.", number)


def _join(resolved: ResolvedConfig, arguments: Arguments) -> int:
    config = resolved.config
    if not arguments.files:
        raise ConfigError(
            "There is nothing to join.", "Write benchmark join FOLDER_OR_JSON ... out=FOLDER."
        )
    for key in map(key_of, arguments.words):
        if key.split(".")[0] not in ("out", "benchmark", "storage"):
            cause = f"benchmark join trains nothing, so it does not use {key}=."
            raise ConfigError(cause, "It takes out= and benchmark.*.")
    stated = {key: getattr(config.benchmark, key) for key in resolved.stated.get("benchmark", {})}
    results = join(list(map(Path, arguments.files)), stated)
    folder = folder_of(config)
    with folder.hold():
        if folder.read(PLAN) is not None:
            cause = f"{folder} holds a benchmark's own runs, whose report a join would overwrite."
            raise ConfigError(cause, "Choose another out=.")
        return _conclude(folder, results)


def _train(resolved: ResolvedConfig, arguments: Arguments) -> int:
    config = resolved.config
    require(1 <= config.seeds <= MAX_JOBS, "seeds", config.seeds, f"from 1 to {MAX_JOBS}")
    seeds, sides = range(config.seed, config.seed + config.seeds), sides_of(resolved, arguments)
    say("Checking the sides and the data.")
    for side in sides:
        require_usable(side)
    recipe, folder = shared_recipe(resolved), folder_of(config)
    with folder.hold():
        runs = {side.name: [_measured(folder, side.name, seed) for seed in seeds] for side in sides}
        measured = [SideResults(s.name, setup_of(s, recipe), runs[s.name]) for s in sides]
        results = Results(recipe, config.benchmark, measured)
        _record_plan(folder, results, seeds)
        # Sides take turns, so that a busy hour of the machine does not fall on one of them.
        for place, seed in enumerate(seeds):
            for side, own in zip(sides, runs.values(), strict=True):
                # Training a diverged run again until it passes would hide a fault.
                if own[place].status in ("finished", "diverged"):
                    say(f"{side.name}, seed {seed} ({own[place].status} earlier)")
                    continue
                _write(folder, results)
                own[place], code, signals = _train_one(folder, side, seed, arguments)
                if signals:
                    _write(folder, results)
                    resume = f"The same command with out={folder} resumes it."
                    raise Interrupted(f"The benchmark was stopped. {resume}", signals[0])
                if code == UnitrainError.exit_code:
                    # A mistake in the settings or the data would only be met again.
                    return _conclude(folder, results)
        return _conclude(folder, results)


def _train_one(
    folder: SweepFolder, side: Side, seed: int, arguments: Arguments
) -> tuple[Measurements, int, list[int]]:
    say(f"{side.name}, seed {seed}")
    words = [*side.words, f"seed={seed}", f"out={folder / _run_name(side.name, seed)}"]
    training = dataclasses.replace(arguments, command="train", action=None, words=words)
    code, signals = run_process(training.argv())
    found = _measured(folder, side.name, seed)
    if code and not signals and found.status != "diverged":
        found.status, found.error = "failed", found.error or f"Its exit code was {code}."
    return found, code, signals


def _record_plan(folder: SweepFolder, results: Results, seeds: range) -> None:
    earlier = _read(folder, PLAN, _Plan)
    if earlier is None:
        for name in (*report.FILES, "config.yaml", "sweep.json"):
            if folder.read(name) is not None:
                cause = f"{folder} has a {name}, but no runs of a benchmark."
                raise CheckpointError(cause, "Choose a new or an empty folder as out=.")
        earlier = _Plan({}, {}, [])
    # Settings with which no run has taken a step may still be mended.
    setups = {
        name: setup
        for name, setup in earlier.setups.items()
        if any(_has_begun(_measured(folder, name, seed)) for seed in earlier.seeds)
    }
    recipe = earlier.recipe if setups else results.recipe
    for side in results.sides:
        if side.name not in setups and any(map(_has_begun, side.runs)):
            raise CheckpointError(
                f"The {side.name} runs in {folder} come from another benchmark.",
                "Move them out, and give both benchmarks to `unitrain benchmark join`.",
            )
        framework = providers()[side.name.partition(":")[0]].framework
        setup = side.setup | {f"the version of {framework}": str(framework_version(framework))}
        old = recipe | setups.setdefault(side.name, setup)
        if changes := recipe_changes(old, results.recipe | setup, "now"):
            raise CheckpointError(
                f"{folder} holds a benchmark with other settings or data:\n{changes}",
                "Restore them to resume it, or choose another out=.",
            )
    plan = _Plan(recipe, setups, sorted({*earlier.seeds, *seeds}))
    write_json(folder.local / PLAN, dataclasses.asdict(plan))
    folder.publish(PLAN)


def _has_begun(run: Measurements) -> bool:
    return bool(run.first_step_seconds or run.losses) or run.status == "diverged"


def _run_name(side: str, seed: int) -> str:
    return f"{side.replace(':', '-')}/{seed}"


def _measured(folder: SweepFolder, side: str, seed: int) -> Measurements:
    found = _read(folder, f"{_run_name(side, seed)}/{measurements.FILE}", Measurements)
    return found or Measurements(seed)


def _read(folder: SweepFolder, name: str, schema: type[_Stored]) -> _Stored | None:
    content = folder.read(name)
    try:
        return None if content is None else cast(_Stored, from_json(schema, json.loads(content)))
    except (ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{folder / name} cannot be read: {error}.", "Copy it again, or choose another out=."
        ) from None


def _write(folder: SweepFolder, results: Results) -> Verdict:
    verdict = judge(results)
    report.write_report(folder.local, results, verdict)
    for name in report.FILES:
        folder.publish(name)
    return verdict


def _conclude(folder: SweepFolder, results: Results) -> int:
    verdict = _write(folder, results)
    say(f"\n{report.as_text(results, verdict)}\nThe page is {folder / report.PAGE}.")
    return verdict.exit_code
