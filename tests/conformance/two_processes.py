"""Starts the two workers of test_all_reduce.py, and prints their results as JSON."""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys

import numpy as np

import unitrain
from unitrain import nn, ops


def inputs_of(rank):
    return np.random.default_rng(rank).normal(rank, 1, (3, 2))


def work():
    backend = unitrain.load_backend("paddle")
    import paddle

    paddle.distributed.init_parallel_env()
    weight = nn.Parameter([0.5, -2.0])

    def step(x):
        def loss():
            y = x * weight
            return ops.sin(y - ops.all_reduce(y.sum(0)) / 6).sum() + ops.all_reduce(y.max())

        value, found = ops.value_and_grad(loss, {"x": x, "weight": weight})
        total = ops.all_reduce(found["weight"])
        return {"loss": value, "x": found["x"], "weight": total, "kept": found["weight"]}

    results = {}
    for mode in ("graph", "eager"):
        run = unitrain.compile(step, backend, mode)
        outputs = [run(inputs_of(int(os.environ["PADDLE_TRAINER_ID"]))) for _ in range(2)][-1]
        results[mode] = {name: tensor.numpy().tolist() for name, tensor in outputs.items()}
    print(json.dumps(results))


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def raise_loopback():
    """In a new network namespace it starts switched off."""
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def launch():
    if "--isolated" in sys.argv:
        raise_loopback()
    master, *endpoints = free_addresses(3)
    shared = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_MASTER": master,
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--worker"],
            env=shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint},
            stdout=subprocess.PIPE,
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert [worker.returncode for worker in workers] == [0, 0]
    print(json.dumps([json.loads(output.splitlines()[-1]) for output in outputs]))


if __name__ == "__main__":
    work() if "--worker" in sys.argv else launch()
