"""Worker processes that answer requests in order, a little ahead of their consumer."""

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any, Generic, TypeVar

from unitrain.data.preallocation import Allocate
from unitrain.data.shared_pickle import MappingCache, SharedPickle, receive
from unitrain.errors import DataError, UnitrainError
from unitrain.utils.allocator import keep_freed_memory

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_PREFETCH_PER_WORKER = 2
_MOST_LENT = _PREFETCH_PER_WORKER + 4
_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class WorkerPool(Generic[Question, Answer]):
    """Runs one picklable function in spawned processes: a forked framework can deadlock.

    The function also gets a way to allocate its answer's largest array in shared memory.
    """

    def __init__(self, function: Callable[[Question, Allocate], Answer], count: int) -> None:
        self._workers: list[_Worker] = []
        # Workers ignore the SIGTERM with which multiprocessing ends its children at exit.
        # A finalizer with a priority runs before that, and also when the pool is dropped.
        self.close = Finalize(self, _stop_all, args=(self._workers,), exitpriority=0)
        with closing(SharedPickle()) as parcel:
            _pack(function, parcel)
            with _stop_signals_deferred():
                self._workers.extend(_Worker() for _ in range(count))
            for worker in self._workers:
                worker.assign(parcel)

    def map(self, questions: Iterable[Question]) -> Iterator[Answer]:
        """Yield the answers in order. Several maps may be under way, or left unfinished."""
        pending: deque[_Pending] = deque()
        for worker, question in zip(itertools.cycle(self._workers), questions):
            pending.append(worker.ask(question))
            if len(pending) > _PREFETCH_PER_WORKER * len(self._workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@dataclass
class _Pending:
    worker: "_Worker"
    answered: bool = False
    answer: Any = None

    def result(self) -> Any:
        while not self.answered:
            self.worker.collect_next()
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class _Worker:
    """The main process's end of one worker."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self._pending: deque[_Pending] = deque()
        self._answers = itertools.count()
        self._spent: deque[int] = deque()
        self._mappings = MappingCache(_MOST_LENT)
        with far_end:
            self._process.start()

    def assign(self, function: SharedPickle) -> None:
        with self._death_reported():
            function.send(self._connection)

    def ask(self, question: object) -> _Pending:
        with self._death_reported():
            self._connection.send((question, self._spent.popleft() if self._spent else None))
        self._pending.append(_Pending(self))
        return self._pending[-1]

    def collect_next(self) -> None:
        with self._death_reported():
            # A child of the worker may hold the pipe open, so its closing cannot be relied on.
            while not self._connection.poll(1):
                if not self._process.is_alive():
                    raise EOFError
            when_spent = partial(self._spent.append, next(self._answers))
            answer = receive(self._connection, when_spent, self._mappings)
        oldest = self._pending.popleft()
        oldest.answer, oldest.answered = answer, True

    def stop(self) -> None:
        # A worker holds nothing that needs saving, and may be stuck in a slow read.
        self._process.kill()
        self._process.join()
        self._connection.close()
        self._mappings.clear()

    @contextmanager
    def _death_reported(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self._process.join(5)
            raise _death_error(self._process.exitcode) from None


def _death_error(exit_code: int | None) -> DataError:
    if exit_code is not None and exit_code < 0:
        return DataError(
            f"A data worker died from signal {-exit_code} ({signal.strsignal(-exit_code)}).",
            "If memory ran out, lower data.workers or data.batch_size. "
            "With data.workers=0 a crash shows where it happens.",
        )
    return DataError(
        f"A data worker died with exit code {exit_code}.",
        "Workers import your script: define the dataset's class in a file, and start training "
        'under `if __name__ == "__main__":`. Or set data.workers=0.',
    )


def _pack(function: object, parcel: SharedPickle) -> None:
    try:
        parcel.store(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise DataError(
            f"The dataset cannot be sent to worker processes: {error}.",
            "Define its class and functions at the top level of a module, or set data.workers=0.",
        ) from error


def _stop_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()


@contextmanager
def _stop_signals_deferred() -> Iterator[None]:
    """Children inherit the mask, which protects them until they can ignore the signals."""
    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _serve(connection: Connection) -> None:
    """The life of a worker."""
    # Ctrl-C and schedulers signal the whole group, and the trainer still needs batches to
    # finish its step and save.
    _ignore_stop_signals()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    keep_freed_memory()
    with suppress(EOFError, ConnectionError):
        with warnings.catch_warnings():
            # The main process has shown what the dataset's imports warn of.
            warnings.simplefilter("ignore")
            function = receive(connection)
        # A dataset's module may have imported Paddle, which takes SIGTERM for itself.
        _ignore_stop_signals()
        lent: dict[int, SharedPickle] = {}
        for number in itertools.count():
            question, spent = connection.recv()
            parcel = lent[number] = lent.pop(spent) if spent in lent else SharedPickle()
            _answer(function, question, parcel)
            parcel.send(connection)
            if len(lent) > _MOST_LENT:
                lent.pop(min(lent)).close()


def _ignore_stop_signals() -> None:
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)


def _answer(
    function: Callable[[Any, Allocate], object], question: object, parcel: SharedPickle
) -> None:
    try:
        parcel.store(function(question, parcel.allocate))
    except UnitrainError as error:
        parcel.store(error)
    except Exception:
        # Sent as text, because a traceback cannot be pickled, and nor can every exception.
        parcel.store(RuntimeError(f"A data worker failed.\n{traceback.format_exc()}"))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
