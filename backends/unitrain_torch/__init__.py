"""The PyTorch backend. Importing this package does not import PyTorch."""

from unitrain.backend import Backend, Device, Provider


def _open(device: Device) -> Backend:
    from unitrain_torch.backend import TorchBackend

    return TorchBackend(device)


provider = Provider(
    _open,
    framework="torch",
    devices=("cpu", "gpu", "ascend"),
    install_hint='For PyTorch, run pip install "unitrain[torch]".',
    priority=-1,
    versions=">=2.7,<2.15",
    importer="unitrain_torch.importing",
)
