"""The errors that a user can act on. The command line prints them without a traceback."""


class UnitrainError(Exception):
    """A fault with a known cause and a remedy, each a sentence or two."""

    exit_code = 2

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class ConfigError(UnitrainError):
    """A setting or an argument is unknown, mistyped or out of range."""


class DataError(UnitrainError):
    """A dataset, or one of its files, cannot be used."""


class BackendError(UnitrainError):
    """A backend or a device is missing, or cannot be used in this process."""


class ModelError(UnitrainError):
    """Model code asks for something that cannot be computed."""


class ShapeError(ModelError):
    """The shapes or element types given to an op do not fit together."""


class CheckpointError(UnitrainError):
    """A run folder, a checkpoint or a file of weights cannot be read, written or resumed."""


class DivergenceError(UnitrainError):
    """Training produced values that are not finite."""

    exit_code = 1


class LaunchError(UnitrainError):
    """One of a training's processes or hosts has failed, or was lost."""

    exit_code = 1


class ExportError(UnitrainError):
    """A model could not be converted, or the converted model gives other results."""

    exit_code = 1


def require(holds: bool, key: str, value: object, expected: str) -> None:
    """Refuse a setting that is out of range, by its dotted key."""
    if not holds:
        raise ConfigError(f"{key} is {value}.", f"It must be {expected}.")
