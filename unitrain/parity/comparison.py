"""Running the two sides, one after the other and each in a process of its own."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from unitrain.backend.lowering import EXTERNAL
from unitrain.data import Dataset
from unitrain.errors import BackendError, ConfigError
from unitrain.graph.function import Mode
from unitrain.nn import Module
from unitrain.optim import Optimizer
from unitrain.parity.config import CompareConfig
from unitrain.parity.judge import judge
from unitrain.parity.observe import check_side, observe_everything, observe_outputs
from unitrain.parity.readings import Observation
from unitrain.parity.recording import Plan, Recording, write_plan
from unitrain.parity.reference import arbitrate
from unitrain.parity.report import ComparisonReport
from unitrain.parity.sides import Export, Live, Recorded, Side, SideName, counterpart, parse_side
from unitrain.tasks import Task
from unitrain.tasks.registry import default_task
from unitrain.utils.files import PARTIAL_SUFFIX, require_writable, writing
from unitrain.utils.processes import FreshProcess, ProcessDiedError

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


def compare(
    model: Module,
    optimizer: Optimizer,
    dataset: Dataset,
    *,
    task: Task | None = None,
    a: SideName | None = None,
    b: SideName | None = None,
    mode: Mode = "graph",
    seed: int = 0,
    config: CompareConfig | None = None,
) -> ComparisonReport:
    """Take a few steps from `model`'s weights on two sides, and examine every node.

    Args:
        model: Its variables that have no value yet are filled from `seed`; the rest stay.
        task: By default, classification.
        a: `BACKEND[:DEVICE][:MODE][:PRECISION]`, or the path of an export of these very weights.
        b: Likewise. A side that is left out is another backend than the other's, on CPU.
        mode: For the sides that name none.
    """
    config = config or CompareConfig()
    one, other = choose_sides(a, b, mode)
    for side in (one, other):
        if isinstance(side, Recorded):
            raise ConfigError(
                f"{side} is a recording, which brings its own model and data.",
                "Use unitrain.parity.compare_recording.",
            )
        if isinstance(side, Export) and config.record:
            raise ConfigError(f"{side} has no nodes to record.", "Leave compare.record out.")
    if isinstance(other, Live) and (other.device.kind, other.precision) != ("cpu", "float32"):
        # Its turn comes only after the whole of side a, which is too late to find no card.
        _call(other, check_side)
    with _new_recording(config.record) as path:
        with Recording(path, "w") as recording:
            write_plan(recording, model, optimizer, task or default_task(), dataset, seed, config)
        if isinstance(one, Live) and isinstance(other, Live):
            leading = in_own_process(observe_everything, one, path, True)
            return report_on(path, leading, in_own_process(observe_everything, other, path, False))
        return report_on(path, *(in_own_process(observe_outputs, s, path) for s in (one, other)))


def record(
    path: SideName,
    model: Module,
    optimizer: Optimizer,
    dataset: Dataset,
    *,
    task: Task | None = None,
    side: str | None = None,
    mode: Mode = "graph",
    seed: int = 0,
    config: CompareConfig | None = None,
) -> Path:
    """Run one side, and write all that `compare_recording` needs on another machine."""
    live = counterpart(None, mode) if side is None else parse_side("a", side, mode)
    if not isinstance(live, Live):
        raise ConfigError(f"{live} is a file, and cannot be recorded.", "Give a= a backend.")
    with _new_recording(Path(path)) as draft:
        with Recording(draft, "w") as recording:
            settings = config or CompareConfig()
            write_plan(recording, model, optimizer, task or default_task(), dataset, seed, settings)
        in_own_process(observe_everything, live, draft, True)
    return Path(path)


def compare_recording(
    path: SideName, side: str | None = None, *, mode: Mode = "graph"
) -> ComparisonReport:
    """Run `side` on a recording's model and data. The recording is side a of the report."""
    with Recording(Path(path)) as recording:
        recorded = recording.observation()
    if side is None:
        live: Side = counterpart(None, mode, recorded.side.partition(":")[0])
    else:
        live = parse_side("b", side, mode)
    if not isinstance(live, Live):
        raise ConfigError(
            f"{path} and {live} are both files.",
            "Compare a recording with a backend, which runs each node on the recorded operands.",
        )
    recorded.side += " (recorded)"
    following = in_own_process(observe_everything, live, Path(path), False)
    return report_on(Path(path), recorded, following)


def choose_sides(a: SideName | None, b: SideName | None, mode: Mode) -> tuple[Side, Side]:
    other = None if b is None else parse_side("b", b, mode)
    one = counterpart(other, mode) if a is None else parse_side("a", a, mode)
    return one, other or counterpart(one, mode)


def report_on(path: Path, a: Observation, b: Observation) -> ComparisonReport:
    findings = judge(a, b)
    first = next((finding for finding in findings if finding.differs), None)
    with Recording(path) as recording:
        plan = Plan.read(recording)
        trained = any(finding.stage == "curve" for finding in findings)
        about = plan.about | ({"lr": recording.document("rate")} if trained else {})
        arbiter = arbitrate(plan, recording, first, a, b) if first else None
    return ComparisonReport.of(a, b, about, findings, arbiter)


@contextlib.contextmanager
def _new_recording(path: Path | None) -> Iterator[Path]:
    if path is None:
        with tempfile.TemporaryDirectory(prefix="unitrain-") as folder:
            yield Path(folder, "recording.zip")
        return
    require_writable("compare.record", path)
    draft = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with writing(path):
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def in_own_process(
    function: Callable[..., Observation], side: Side, path: Path, *rest: Any
) -> Observation:
    with Recording(path) as recording:
        custom_ops = [EXTERNAL[op] for op in Plan.read(recording).ops if op in EXTERNAL]
    log.info(f"Running {side}.")
    return _call(side, function, path, *rest, custom_ops=custom_ops)


def _call(
    side: Side, function: Callable[..., _Result], *rest: Any, custom_ops: Sequence[object] = ()
) -> _Result:
    try:
        with FreshProcess() as process:
            # A custom op registers itself where it arrives.
            process.call(len, custom_ops)
            return process.call(function, side, *rest)
    except ProcessDiedError as death:
        raise BackendError(
            death.explained(f"Running {side} failed (exit code {death.returncode})."),
            "If memory ran out, lower compare.batch_size. `unitrain doctor` checks a device.",
        ) from None
