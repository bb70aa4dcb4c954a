"""Private networks for tests that start the vendors' launchers, which listen on every interface.

`python tests/network.py COMMAND...` runs a command with loopback switched on.
"""

import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import sys

UNSHARE = ["unshare", "--map-root-user", "--net"]


@functools.cache
def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.call([*UNSHARE, "true"]) == 0


def isolated(command):
    """Return the command as it runs in a network of its own, where the system allows that.

    It keeps its process id, so signals reach it.
    """
    command = [str(word) for word in command]
    return [*UNSHARE, sys.executable, __file__, *command] if can_isolate() else command


if __name__ == "__main__":
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))
    os.execvp(sys.argv[1], sys.argv[1:])
