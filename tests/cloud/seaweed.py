"""A real S3 server on loopback, which checks credentials: SeaweedFS, as conda-forge builds it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time

from unitrain.utils.cache import cached

VERSION = "4.18"
WRITER = "dummy-writer-key", "dummy-writer-secret"
READER = "dummy-reader-key", "dummy-reader-secret"

_INSTALL = """
import asyncio, os, sys, rattler
async def main():
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [sys.argv[1]], virtual_packages=machine)
    await rattler.install(records, sys.argv[2], show_progress=False)
asyncio.run(main())
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
"""


def program():
    def install(folder):
        subprocess.run(
            [sys.executable, "-c", _INSTALL, f"seaweedfs =={VERSION}", folder], check=True
        )

    return cached(f"tests/seaweedfs-{VERSION}", install) / "bin" / "weed"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def serving(folder):
    """Yield the process, and the Unix socket of its S3 service, which any network can reach."""
    rights = {WRITER: ["Admin", "Read", "List", "Write"], READER: ["Read", "List"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for (key, secret), actions in rights.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{p}.port{kind}" for p in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    ]
    options = dict(zip(names, _free_ports(len(names)), strict=True)) | {
        # By default it takes the machine's outer address.
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "dir": folder,
        "filer.localSocket": folder / "filer.sock",
        "s3.localSocket": folder / "s3.sock",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [program(), "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
    # It would make an administrator of any AWS keys that it finds in its environment.
    environment = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.defpath}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 180
            while not (folder / "s3.sock").exists():
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield server, folder / "s3.sock"
        finally:
            server.kill()


class Relay:
    """A port on loopback that leads to the server, and that a test can take away."""

    def __init__(self, path, port=0):
        self.away = False
        self.bytes_left = None
        """Once so many more bytes have been passed on, it goes away."""
        self._path = str(path)
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(self._path)
            answers = threading.Thread(target=self._pass, args=(server, client), daemon=True)
            answers.start()
            self._pass(client, server)
            answers.join()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.away:
                sink.sendall(data)
                if (left := self.bytes_left) is not None:
                    self.bytes_left = left - len(data) if left > len(data) else None
                    self.away |= left <= len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
