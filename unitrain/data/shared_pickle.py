"""Objects sent between processes with their arrays in shared memory.

A dataset then exists once however many workers read it, and the trainer gets a batch without
copying it. The memory is a file with no name, so nothing is left behind after a kill.
"""

import math
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64
# A mapping holds a file descriptor for as long as it lives, which small parcels are not worth.
_SMALLEST_MAPPED = 1 << 20


class SharedPickle:
    """Memory for one pickled object, which can be sent to any number of processes.

    It can take another object once they are done: getting fresh pages takes longer than a copy.
    """

    def __init__(self) -> None:
        self._file = _anonymous_file()
        self._mapping: mmap.mmap | None = None
        self._allocated = np.empty(0, np.float32)
        self._spans: list[slice] = []

    def allocate(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Return the one array of the next object that `store` does not have to copy."""
        size = math.prod(shape) * self._allocated.itemsize
        if self._mapping is None or len(self._mapping) != size:
            self._file.truncate(size)
            self._mapping = mmap.mmap(self._file.fileno(), size)
        self._allocated = np.ndarray(shape, np.float32, self._mapping)
        return self._allocated

    def store(self, content: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        stream = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
        allocated, self._allocated = self._allocated, np.empty(0, np.float32)
        self._file.seek(allocated.nbytes)
        self._spans = [self._write(memoryview(stream))]
        for part in (array.raw() for array in arrays):
            is_in_place = id(part.obj) == id(allocated)
            self._spans.append(slice(0, part.nbytes) if is_in_place else self._write(part))
        self._file.flush()

    def send(self, connection: Connection) -> None:
        connection.send(self._spans)
        send_handle(connection, self._file.fileno(), None)
        _keep_blocking(connection)

    def close(self) -> None:
        self._file.close()

    def _write(self, part: memoryview) -> slice:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        return slice(start, start + self._file.write(part))


class MappingCache:
    """The mappings of files that come again, since mapping a batch's pages anew is slow.

    Writes go through to the file, so its sender must give it to nobody else.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_inode: dict[int, mmap.mmap] = {}

    def get(self, descriptor: int, size: int) -> mmap.mmap:
        inode = os.fstat(descriptor).st_ino
        mapping = self._by_inode.pop(inode, None)
        if mapping is None or len(mapping) < size:
            mapping = mmap.mmap(descriptor, size)
        self._by_inode[inode] = mapping
        if len(self._by_inode) > self._limit:
            del self._by_inode[next(iter(self._by_inode))]
        return mapping

    def clear(self) -> None:
        self._by_inode.clear()


def receive(
    connection: Connection,
    when_spent: Callable[[], object] = lambda: None,
    mappings: MappingCache | None = None,
) -> Any:
    """Return the content of the next parcel. Writing to its arrays affects no other receiver.

    `when_spent` is called once nothing here refers to the parcel's memory.
    """
    spans = connection.recv()
    descriptor = recv_handle(connection)
    _keep_blocking(connection)
    try:
        size = max(span.stop for span in spans)
        if size >= _SMALLEST_MAPPED:
            mapping = (
                mappings.get(descriptor, size)
                if mappings
                else mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY)
            )
            # The mapping may outlive the content, so this array tells when that has gone.
            owner = np.frombuffer(mapping, np.uint8, size)
            weakref.finalize(owner, when_spent)
            memory = owner.data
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
