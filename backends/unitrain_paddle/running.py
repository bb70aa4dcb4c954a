"""Running one static program again and again."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from unitrain.backend.tuning import tuning_applies
from unitrain.ops.interpreter import Handle
from unitrain_paddle.lowering import kernels

# The versions on which `DirectRunner` has passed the conformance tests of state and gradients.
DIRECT_VERSIONS = ("3.1.0", "3.1.1", "3.2.0", "3.2.1", "3.2.2", "3.3.0", "3.3.1")
# Before 3.2, Paddle's flags and calls said mkldnn.
SAYS_ONEDNN = hasattr(paddle.inference.Config, "enable_onednn")

# With this flag, the executor runs a program's ops one after the other.
SERIAL = "FLAGS_enable_pir_in_executor_trace_run"

_RENAMED_FLAGS = {} if SAYS_ONEDNN else {"FLAGS_use_onednn": "FLAGS_use_mkldnn"}
_numbers = itertools.count()


@contextlib.contextmanager
def flags_set(flags: Mapping[str, float]) -> Iterator[None]:
    """The flags are global, so the user's own values are put back."""
    flags = {_RENAMED_FLAGS.get(name, name): on for name, on in flags.items()}
    before = {name: on for name, on in paddle.get_flags(list(flags)).items() if on != flags[name]}
    paddle.set_flags({name: flags[name] for name in before})
    try:
        yield
    finally:
        paddle.set_flags(before)


@contextlib.contextmanager
def static_mode(place: Any) -> Iterator[None]:
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static(place)


class Runner:
    """The public route."""

    flags_set = staticmethod(flags_set)

    def __init__(self, program: Any, fetches: Sequence[Handle], place: Any, scope: Any) -> None:
        self._program, self._fetches, self._place, self._scope = program, fetches, place, scope
        self._executor: Any = paddle.static.Executor(place)

    def __call__(self, feed: dict[str, Any]) -> Sequence[Handle]:
        with static_mode(self._place):
            return self._executor.run(self._program, feed, self._fetches, scope=self._scope) or []


class DirectRunner(Runner):
    """Keeps what the first run built, through calls that are private to Paddle.

    `Executor.run` finds that by printing the whole program, on every call. The first run also
    changes the program, so the second would build it again, with a second set of oneDNN's buffers.

    Results stay in the scope, because a fetch would copy them to the host and wait for that.
    """

    _engine: Any = None

    @staticmethod
    @contextlib.contextmanager
    def flags_set(flags: Mapping[str, float]) -> Iterator[None]:
        """Paddle's own calls search all its flags for each name, which is slow for a small step."""
        current = paddle.base.core.globals()
        changed = [name for name in flags if current[_RENAMED_FLAGS.get(name, name)] != flags[name]]
        # Other flags, such as oneDNN's, are linked to aliases that those calls update too.
        if changed != [SERIAL]:
            with flags_set({name: flags[name] for name in changed}):
                yield
            return
        current[SERIAL] = flags[SERIAL]
        try:
            yield
        finally:
            current[SERIAL] = not flags[SERIAL]

    def __init__(self, program: Any, fetches: Sequence[Handle], place: Any, scope: Any) -> None:
        super().__init__(program, [], place, scope)
        # Paddle 3.1.0 copies only to this general kind of place.
        self._destination = paddle.base.core.Place()
        self._destination.set_place(place)
        self._results = [f"unitrain_result_{next(_numbers)}" for _ in fetches]
        with static_mode(place), paddle.static.program_guard(program, paddle.static.Program()):
            for value, name in zip(fetches, self._results, strict=True):
                value.persistable = True
                kernels.set_persistable_value(value, name)

    def __call__(self, feed: dict[str, Any]) -> Sequence[Handle]:
        if self._engine is None:
            self._first_run(feed)
        else:
            for name in self._fed:
                paddle.base.core.set_feed_variable(self._scope, self._tensor(feed[name]), name, 0)
            self._engine.run(self._fed, False, False)
        return list(map(self._take, self._results))

    def _tensor(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        tensor = paddle.base.core.DenseTensor()
        tensor.set(x, self._place)
        return tensor

    def _take(self, name: str) -> Handle:
        """An op that ran in place may share the memory, and write to it in the next run."""
        tensor = self._scope.find_var(name).get_tensor()
        result = tensor._copy(self._destination)
        tensor._clear()
        return result

    def __del__(self) -> None:
        self._scope.erase(self._results)

    def _first_run(self, feed: dict[str, Any]) -> None:
        cache = self._executor._executor_cache
        build = cache.get_pir_program_and_executor

        def keep(*arguments: Any) -> Any:
            # The engine needs its program to stay alive.
            self._built_program, self._engine, inputs = built = build(*arguments)
            self._fed: list[str] = [name for name, *_ in inputs if name in feed]
            return built

        cache.get_pir_program_and_executor = keep
        try:
            super().__call__(feed)
        finally:
            del cache.get_pir_program_and_executor


class MovingRunner(DirectRunner):
    """For a program that runs no op in place, but on variables: its results need no copy."""

    def __call__(self, feed: dict[str, Any]) -> Sequence[Handle]:
        results = super().__call__(feed)
        # The scope would hold the inputs, such as a large gradient, until the next run.
        for name in self._fed:
            self._scope.find_var(name).get_tensor()._clear()
        return results

    def _take(self, name: str) -> Handle:
        tensor, result = self._scope.find_var(name).get_tensor(), paddle.base.core.DenseTensor()
        result._share_data_with(tensor)
        tensor._clear()
        return result


def fastest_runner() -> type[Runner]:
    direct = tuning_applies("Paddle", paddle.__version__, DIRECT_VERSIONS, "the executor")
    return DirectRunner if direct else Runner
