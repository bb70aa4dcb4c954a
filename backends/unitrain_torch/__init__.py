"""The PyTorch backend. Importing this package does not import PyTorch."""

import contextlib
from collections.abc import Iterator

from unitrain.backend import Backend, Device, Provider
from unitrain_torch.diagnosis import TorchDiagnosis
from unitrain_torch.launcher import launcher


def _open(device: Device) -> Backend:
    from unitrain_torch.backend import TorchBackend

    return TorchBackend(device)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    from torch import default_generator

    state = default_generator.get_state()
    default_generator.manual_seed(seed)
    try:
        yield
    finally:
        default_generator.set_state(state)


provider = Provider(
    _open,
    framework="torch",
    devices=("cpu", "gpu", "ascend"),
    install_hint='For PyTorch, run pip install "unitrain[torch]".',
    plugins={"ascend": "torch_npu"},
    launcher=launcher,
    diagnosis=TorchDiagnosis(),
    priority=-1,
    is_optional=True,
    bridge="unitrain_torch.bridge",
    seeded=_seeded,
    versions=">=2.7,<2.15",
    importer="unitrain_torch.importing",
    hub="unitrain_torch.hub",
    model_packages=("timm", "torchvision"),
)
