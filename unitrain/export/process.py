"""The fresh processes that convert a model and run the result."""

from collections.abc import Callable
from typing import Any, TypeVar

from unitrain.errors import ExportError, UnitrainError
from unitrain.utils.files import FULL_DISK
from unitrain.utils.processes import FreshProcess, ProcessDiedError

_Result = TypeVar("_Result")


class ExportProcess(FreshProcess):
    """`action` names the work in errors, such as "Converting to onnx"."""

    def __init__(self, action: str) -> None:
        super().__init__()
        self._action = action

    def call(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        try:
            reply = super().call(_result_or_full_disk, function, *args, **kwargs)
        except ProcessDiedError as death:
            raise failure(self._action, death) from None
        except UnitrainError as error:
            cause, remedy = f"{self._action} failed. {error.cause}", error.remedy
            raise ExportError(cause, f"No file was written. {remedy}") from None
        if isinstance(reply, OSError):
            raise reply
        return reply


def _result_or_full_disk(
    function: Callable[..., _Result], /, *args: Any, **kwargs: Any
) -> _Result | OSError:
    try:
        return function(*args, **kwargs)
    except OSError as error:
        if error.errno not in FULL_DISK:
            raise
        return error


def failure(action: str, death: ProcessDiedError) -> ExportError:
    return ExportError(
        death.explained(f"{action} failed (exit code {death.returncode})."),
        "No file was written. Try another export.format or export.opset.",
    )
