"""Which failure is named. Real ranks cannot be made to fail in a chosen order, so these pretend."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from unitrain.backend.launch import Command
from unitrain.cli.launch import _free_port
from unitrain.distributed.channel import SOCKET_NAME
from unitrain.distributed.hosts import Hosts
from unitrain.distributed.supervisor import Supervisor
from unitrain.errors import LaunchError

RANKS = """
import os, socket, sys, time
from pathlib import Path
from unitrain.distributed.channel import send

address, count = Path(sys.argv[1]), int(sys.argv[2])
lines = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(count)]
for rank, line in enumerate(lines):
    line.connect(str(address))
    send(line, rank=rank, pid=os.getpid())
    socket.recv_fds(line, 1, 2)
send(lines[0], code=1)
time.sleep(0.3)
for line in lines[1:]:
    line.close()
address.with_name("failed").touch()
time.sleep(60)
"""


@pytest.fixture
def folder():
    # A socket's path is limited to 108 bytes, which tmp_path may pass.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def supervise(folder, count, hosts):
    """Rank 0 fails, as on a broken link. A moment later, this host's other ranks are dead."""
    argv = [sys.executable, "-c", RANKS, str(folder / SOCKET_NAME), str(count)]
    return Supervisor(folder, range(count), hosts).run(Command(argv, dict(os.environ)))


def test_an_error_with_no_other_cause_gives_its_exit_code(folder):
    assert supervise(folder, 1, Hosts()) == 1


def test_a_death_is_named_before_the_error_that_it_caused(folder):
    with pytest.raises(LaunchError, match="Rank 1 was killed"):
        supervise(folder, 2, Hosts())


def test_another_hosts_failure_is_named_before_the_error_that_it_caused(folder):
    ours, theirs, port = Hosts(), Hosts(), _free_port()

    def other_host():
        theirs.meet("127.0.0.1", port, 1, {"nodes": 2})
        deadline = time.monotonic() + 60
        while not (folder / "failed").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        theirs.leave("Rank 1 has failed: the card caught fire")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(other_host)
        ours.meet("127.0.0.1", port, 0, {"nodes": 2})
        with pytest.raises(LaunchError, match="the card caught fire"):
            supervise(folder, 1, ours)
