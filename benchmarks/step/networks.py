"""The hand-written networks, put together from one framework's own layers."""

from typing import Any, Protocol

from benchmarks.step.workload import Workload

# MobileNetV2's expansion, width, number of blocks and first stride.
_INVERTED_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


class Kit(Protocol):
    """What each `by_hand_*` module offers."""

    def conv(self, a: int, b: int, size: int, stride: int, groups: int, bias: bool, /) -> Any: ...
    def norm(self, channels: int, eps: float, /) -> Any: ...
    def linear(self, inputs: int, outputs: int, /) -> Any: ...
    def activation(self, name: str, /) -> Any: ...
    def max_pool(self, size: int, stride: int, padding: int, /) -> Any: ...
    def flatten(self, average: bool, /) -> Any: ...
    def sequential(self, *layers: Any) -> Any: ...
    def residual(self, body: Any, shortcut: Any, /) -> Any: ...


def conv_bn(
    kit: Kit, a: int, b: int, size: int, stride: int = 1, then: str = "", groups: int = 1
) -> list[Any]:
    # SiLU marks YOLOv5, whose norms have another epsilon.
    norm = kit.norm(b, 1e-3 if then == "SiLU" else 1e-5)
    layers = [kit.conv(a, b, size, stride, groups, False), norm]
    return [*layers, kit.activation(then)] if then else layers


def classifier(kit: Kit, workload: Workload) -> Any:
    build = {"mlp": _mlp, "small_cnn": _small_cnn, "mobilenet_v2": _mobilenet_v2}
    layers, features = build.get(workload.name, _resnet)(kit, workload)
    return kit.sequential(*layers, kit.linear(features, workload.classes))


def _mlp(kit: Kit, workload: Workload) -> tuple[list[Any], int]:
    first = kit.linear(workload.batch_shape[1], 64)
    return [first, kit.activation("ReLU"), kit.linear(64, 64), kit.activation("ReLU")], 64


def _small_cnn(kit: Kit, workload: Workload) -> tuple[list[Any], int]:
    return [
        *(*conv_bn(kit, 1, 16, 3, then="ReLU"), kit.max_pool(2, 2, 0)),
        *(*conv_bn(kit, 16, 32, 3, then="ReLU"), kit.max_pool(2, 2, 0)),
        *(kit.flatten(False), kit.linear(1568, 128), kit.activation("ReLU")),
    ], 128


def _resnet(kit: Kit, workload: Workload) -> tuple[list[Any], int]:
    if workload.name == "resnet20":
        layers, base = conv_bn(kit, 3, 16, 3, then="ReLU"), 16
    else:
        layers, base = [*conv_bn(kit, 3, 64, 7, 2, "ReLU"), kit.max_pool(3, 2, 1)], 64
    depths = {"resnet20": [3, 3, 3], "resnet18": [2, 2, 2, 2], "resnet50": [3, 4, 6, 3]}
    channels = base
    for stage, depth in enumerate(depths[workload.name]):
        for position in range(depth):
            out = width = base << stage
            stride = 2 if stage and not position else 1
            if workload.name == "resnet50":
                out = 4 * width
                body = conv_bn(kit, channels, width, 1, then="ReLU")
                body += conv_bn(kit, width, width, 3, stride, "ReLU") + conv_bn(kit, width, out, 1)
            else:
                body = conv_bn(kit, channels, width, 3, stride, "ReLU") + conv_bn(kit, out, out, 3)
            projection = conv_bn(kit, channels, out, 1, stride) if channels != out else None
            shortcut = projection and kit.sequential(*projection)
            layers += [kit.residual(kit.sequential(*body), shortcut), kit.activation("ReLU")]
            channels = out
    return [*layers, kit.flatten(True)], channels


def _mobilenet_v2(kit: Kit, workload: Workload) -> tuple[list[Any], int]:
    layers, channels = conv_bn(kit, 3, 32, 3, 2, "ReLU6"), 32
    for expansion, width, depth, stride in _INVERTED_STAGES:
        for position in range(depth):
            wide = channels * expansion
            body = conv_bn(kit, channels, wide, 1, then="ReLU6") if expansion > 1 else []
            body += conv_bn(kit, wide, wide, 3, 1 if position else stride, "ReLU6", wide)
            body += conv_bn(kit, wide, width, 1)
            layers += [kit.residual(kit.sequential(*body), None)] if position else body
            channels = width
    return [*layers, *conv_bn(kit, channels, 1280, 1, then="ReLU6"), kit.flatten(True)], 1280
