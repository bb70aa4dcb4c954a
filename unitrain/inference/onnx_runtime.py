"""Running an ONNX file with ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unitrain.backend import Device, Exported
from unitrain.backend.device import cpu_threads
from unitrain.errors import BackendError
from unitrain.inference.errors import damaged
from unitrain.inference.formats import require_packages
from unitrain.inference.metadata import METADATA_KEY

_SUFFIX = "ExecutionProvider"
_PROVIDER_FOR_DEVICE = {"cpu": "CPU", "gpu": "CUDA", "ascend": "CANN"}
_FATAL_ONLY = 4


def load_onnx(path: Path, device: Device, providers: Sequence[str]) -> Exported:
    require_packages("Running ONNX", "onnx", "onnxruntime")
    import onnxruntime

    names = [_full_name(name) for name in providers or [_provider_for(device)]]
    options = onnxruntime.SessionOptions()
    # Left alone, it starts a thread for each core of the host, whatever a container may use.
    options.intra_op_num_threads = cpu_threads()
    # Errors are raised as well as logged.
    options.log_severity_level = _FATAL_ONLY
    card_number = {} if device.index is None else {"device_id": device.index}
    content = path.read_bytes()
    try:
        session = onnxruntime.InferenceSession(
            content, options, [(name, card_number) for name in names], enable_fallback=False
        )
    except Exception as error:  # Its exceptions have no base class of their own.
        raise _explained(path, names, error) from error
    if inactive := [name for name in names if name not in session.get_providers()]:
        raise _not_started(inactive, "its libraries did not load")
    metadata = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")
    return Exported(metadata, lambda inputs: session.run(None, dict(inputs)))


def _provider_for(device: Device) -> str:
    if device.kind not in _PROVIDER_FOR_DEVICE:
        raise BackendError(
            f"ONNX Runtime has no provider for {device.kind}.",
            "Use device=cpu, gpu or ascend. For Kunlun cards, use export.format=paddle.",
        )
    return _PROVIDER_FOR_DEVICE[device.kind]


def _full_name(provider: str) -> str:
    """ONNX Runtime itself would pass over a provider that it lacks, and run on the CPU."""
    import onnxruntime

    available: list[str] = onnxruntime.get_available_providers()
    for name in available:
        if provider.lower() in (name.lower(), name.removesuffix(_SUFFIX).lower()):
            return name
    short_names = ", ".join(name.removesuffix(_SUFFIX) for name in available)
    raise BackendError(
        f"This build of ONNX Runtime has no provider {provider}, only {short_names}.",
        "Install one that has it, such as onnxruntime-gpu, or change runtime.providers or device.",
    )


def _explained(path: Path, providers: Sequence[str], error: Any) -> Exception:
    # The native layer raises a plain RuntimeError for a provider, and its own types for a model.
    return _not_started(providers, error) if type(error) is RuntimeError else damaged(path, error)


def _not_started(providers: Sequence[str], reason: object) -> BackendError:
    return BackendError(
        f"ONNX Runtime cannot start {', '.join(providers)}: {str(reason).splitlines()[0]}.",
        "Check the driver and the provider's libraries, or use device=cpu.",
    )
