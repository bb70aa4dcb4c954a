"""Build a YOLOv5 in its own library, run it on photos, and save it with that library's saver.

    python with_libraries.py mindspore|paddle

It reads images.npy, and writes the weights and expected.npz. It does not import unitrain.
"""

import importlib.util
import sys
import types

import numpy as np

ANCHORS = [[9, 14, 17, 29, 31, 25], [28, 60, 66, 41, 57, 121], [110, 95, 150, 190, 370, 320]]
"""Not COCO's, to show that they are read."""
RNG = np.random.default_rng(0)


def as_if_trained(name, shape):
    """Every variable matters, and the signal neither dies nor explodes."""
    if len(shape) == 4:
        return RNG.normal(0, 1.3 / np.sqrt(np.prod(shape[1:])), shape)
    if name.endswith(("gamma", "variance", "bn.weight")):
        return RNG.uniform(0.7, 1.3, shape)
    return RNG.normal(0, 0.3, shape)


def without_initialisers(*packages):
    """Their __init__.py import all of the library, and much that is not installed."""
    for name in packages:
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))


def mindyolo_network(depth, width, classes):
    without_initialisers("mindyolo")
    from mindyolo.models import create_model
    from mindyolo.utils.config import Config

    def conv(*arguments):
        return [-1, 1, "ConvNormAct", list(arguments)]

    layers = [conv(64, 6, 2, 2)]
    for channels, blocks in ((128, 3), (256, 6), (512, 9), (1024, 3)):
        layers += [conv(channels, 3, 2), [-1, blocks, "C3", [channels]]]
    layers.append([-1, 1, "SPPF", [1024, 5]])
    for channels, other in ((512, 6), (256, 4), (256, 14), (512, 10)):
        if is_up := other < 10:
            layers += [conv(channels, 1, 1), [-1, 1, "Upsample", [None, 2, "'nearest'"]]]
        else:
            layers.append(conv(channels, 3, 2))
        layers.append([[-1, other], 1, "Concat", [1]])
        layers.append([-1, 3, "C3", [channels if is_up else 2 * channels, False]])
    head = [[[17, 20, 23], 1, "YOLOv5Head", ["nc", "anchors", "stride"]]]
    scales = {"depth_multiple": depth, "width_multiple": width}
    settings = {"stride": [8, 16, 32], "anchors": ANCHORS, "backbone": layers, "head": head}
    return create_model("yolov5", Config(scales | settings), num_classes=classes)


def with_mindyolo(images):
    import mindspore as ms

    ms.set_device("CPU")
    network, average = (mindyolo_network(0.67, 0.125, 80) for _ in range(2))
    from mindyolo.optim import EMA
    from mindyolo.utils.checkpoint_manager import CheckpointManager

    for name, variable in average.parameters_and_names():
        if not name.endswith(("stride", "anchors", "anchor_grid")):
            variable.set_data(ms.Tensor(as_if_trained(name, variable.shape), ms.float32))
    ema = EMA(network, average)
    CheckpointManager().save_ckpoint(ema.ema, save_path="weights.ckpt")
    decoded, by_anchor = ema.ema(ms.Tensor(images))
    rows, maps = decoded.asnumpy(), [x.asnumpy().transpose(0, 1, 4, 2, 3) for x in by_anchor]
    maps = {f"map{n}": x.reshape(len(x), -1, *x.shape[3:]) for n, x in enumerate(maps)}
    centres, halves = rows[..., :2], rows[..., 2:4] / 2
    boxes = np.concatenate([centres - halves, centres + halves], 2)
    return {**maps, "boxes": boxes, "scores": rows[..., 4:5] * rows[..., 5:]}


def with_paddledetection(images):
    """PaddleYOLO is not on PyPI. Its backbone and neck are PaddleDetection's, and its head adds
    one convolution to each map."""
    import paddle

    without_initialisers("ppdet", "ppdet.core", "ppdet.modeling")
    without_initialisers("ppdet.modeling.backbones", "ppdet.modeling.necks")
    for name, unused in (("layers", "DropBlock"), ("ops", "get_act_fn")):
        sys.modules[f"ppdet.modeling.{name}"] = types.SimpleNamespace(**{unused: lambda *_, **k: 0})
    sys.modules["ppdet.modeling.backbones.darknet"] = types.SimpleNamespace(ConvBNLayer=None)
    from ppdet.modeling.backbones.csp_darknet import CSPDarkNet
    from ppdet.modeling.necks.yolo_fpn import YOLOCSPPAN
    from ppdet.utils.checkpoint import save_model

    network, widths = paddle.nn.Layer(), [32, 64, 128]
    network.backbone = CSPDarkNet("P5", 0.67, 0.125)
    network.neck, network.yolo_head = YOLOCSPPAN(0.67, widths), paddle.nn.Layer()
    heads = [
        network.yolo_head.add_sublayer(f"yolo_output.{n}", paddle.nn.Conv2D(width, 255, 1))
        for n, width in enumerate(widths)
    ]
    for layer in network.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            layer._epsilon = 1e-3
    for name, variable in network.state_dict().items():
        variable.set_value(as_if_trained(name, variable.shape).astype("float32"))
    network.eval()
    save_model(
        network.state_dict(), paddle.optimizer.SGD(0.1, network.parameters()), ".", "weights", 1
    )
    maps = network.neck(network.backbone({"image": paddle.to_tensor(images)}))
    return {f"map{n}": heads[n](x).numpy() for n, x in enumerate(maps)}


if __name__ == "__main__":
    run = {"mindspore": with_mindyolo, "paddle": with_paddledetection}[sys.argv[1]]
    np.savez("expected.npz", **run(np.load("images.npy")))
