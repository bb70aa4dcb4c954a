"""A third backend: Paddle with lowerings that go wrong in the ways that a card's kernels do."""

import os

from unitrain import Device
from unitrain.backend import Provider, providers


def _refuse(call, x):
    raise RuntimeError("no kernel")


def _open(device):
    backend = providers()["paddle"].open(Device())
    import paddle

    from unitrain_paddle import tuned

    def same_value_half_the_gradient(call, x):
        y = paddle.tanh(x)
        return 0.5 * y + 0.5 * tuned.eager.table["detach"](call, y)

    def stale_velocity(call, parameter, velocity, gradient, lr, **settings):
        paddle.assign(parameter - lr * gradient, parameter)

    faults = {
        "gelu": lambda call, x: paddle.nn.functional.gelu(x, approximate=True),
        "tanh": same_value_half_the_gradient,
        "sin": _refuse,
        "cos": lambda call, x: os.abort(),
        "sqrt": lambda call, x: paddle.sqrt(-x),
        "argmax": lambda call, x, axis: paddle.argmax(x, axis, dtype="int32"),
        "add": lambda call, x, y: os.abort(),
        "matmul": lambda call, x, y: paddle.matmul(x, y) * 1.001,
        "momentum_update": stale_velocity,
    }
    for entry in os.environ["FAULTS"].split():
        op, _, mode = entry.partition(":")
        for table in {"graph": [tuned.graph], "eager": [tuned.eager]}.get(
            mode, [tuned.graph, tuned.eager]
        ):
            table.table[op] = faults[op]
    return backend


provider = Provider(_open, framework="paddle", devices=("cpu", "card"), install_hint="")
