"""The PaddlePaddle backend. Importing this package does not import Paddle."""

from unitrain.backend import Backend, Device, Provider
from unitrain_paddle.diagnosis import PaddleDiagnosis
from unitrain_paddle.launcher import launcher


def _open(device: Device) -> Backend:
    from unitrain_paddle.startup import import_framework

    import_framework()
    from unitrain_paddle.backend import PaddleBackend

    return PaddleBackend(device)


provider = Provider(
    _open,
    framework="paddle",
    devices=("cpu", "gpu", "xpu", "custom"),
    install_hint='For Paddle, run pip install "unitrain[paddle]"; '
    'on Kunlun cards, install the paddlepaddle-xpu wheel and "unitrain[xpu]".',
    launcher=launcher,
    diagnosis=PaddleDiagnosis(),
    export_format="paddle",
    onnx_converter="paddle2onnx",
    oldest_opset=10,
    bridge="unitrain_paddle.bridge",
    # In 3.0, some gradients of max and maximum are silently wrong.
    versions=">=3.1,<3.4",
)
