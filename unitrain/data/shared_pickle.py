"""Objects sent between processes with their arrays in shared memory.

A dataset then exists once however many workers read it, and the trainer gets a batch without
copying it. The memory is a file with no name, so nothing is left behind after a kill.
"""

import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any

_ALIGNMENT = 64
# A mapping holds a file descriptor for as long as it lives, which small parcels are not worth.
_SMALLEST_MAPPED = 1 << 20


class SharedPickle:
    """One pickled object, ready to be sent to any number of processes.

    It may take over the memory of a `spent` one: getting fresh pages takes longer than the copy.
    """

    def __init__(self, content: object, spent: "SharedPickle | None" = None) -> None:
        arrays: list[pickle.PickleBuffer] = []
        stream = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
        self._file: IO[bytes] = spent._file if spent else _anonymous_file()
        self._file.seek(0)
        self._spans = []
        for part in (memoryview(stream), *(array.raw() for array in arrays)):
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            start = self._file.tell()
            self._spans.append(slice(start, start + self._file.write(part)))
        self._file.flush()

    def send(self, connection: Connection) -> None:
        connection.send(self._spans)
        send_handle(connection, self._file.fileno(), None)
        _keep_blocking(connection)

    def close(self) -> None:
        self._file.close()


def receive(connection: Connection, when_spent: Callable[[], object] = lambda: None) -> Any:
    """Return the content of the next parcel. Writing to its arrays affects no other process.

    `when_spent` is called once nothing here refers to the parcel's memory.
    """
    spans = connection.recv()
    descriptor = recv_handle(connection)
    _keep_blocking(connection)
    try:
        size = spans[-1].stop
        if size >= _SMALLEST_MAPPED:
            memory = memoryview(mapping := mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY))
            weakref.finalize(mapping, when_spent)
        else:
            memory = memoryview(bytearray(os.pread(descriptor, size, 0)))
            when_spent()
    finally:
        os.close(descriptor)
    stream, *arrays = (memory[span] for span in spans)
    return pickle.loads(stream, buffers=arrays)


def _keep_blocking(connection: Connection) -> None:
    # Passing a handle makes the pipe non-blocking if anyone has called socket.setdefaulttimeout.
    os.set_blocking(connection.fileno(), True)


def _anonymous_file() -> IO[bytes]:
    # Unlike /dev/shm, a memfd is not capped at 64 MB in a container.
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("unitrain"), "w+b")
    return tempfile.TemporaryFile()
