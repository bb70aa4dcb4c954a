"""Copying the next batch to a card while the card works on this one."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array, as_array


class Transfers(ABC):
    """Copies that run beside the computation, and arrive in the order in which they were sent."""

    @abstractmethod
    def send(self, arrays: Sequence[Array]) -> None: ...

    @abstractmethod
    def receive(self) -> Sequence[Handle]: ...

    def close(self) -> None:  # noqa: B027
        """Drop what is still on its way."""


def one_ahead(
    batches: Iterable[Mapping[str, Array]], transfers: Transfers, arrived: dict[int, Handle]
) -> Iterator[dict[str, Array]]:
    """Yield each batch once the next is on its way, with its copies in `arrived` by array id."""

    def deliver(batch: dict[str, Array]) -> Iterator[dict[str, Array]]:
        arrived.update(zip(map(id, batch.values()), transfers.receive(), strict=True))
        try:
            yield batch
        finally:
            arrived.clear()

    with contextlib.closing(transfers):
        waiting = None
        for batch in batches:
            sent = {name: as_array(array) for name, array in batch.items()}
            transfers.send(list(sent.values()))
            if waiting is not None:
                yield from deliver(waiting)
            waiting = sent
        if waiting is not None:
            yield from deliver(waiting)
