"""The entry point: it runs a command and turns errors into short messages and exit codes."""

import importlib.metadata
import io
import logging
import signal
import sys
from collections.abc import Sequence

from unitrain.cli.arguments import Arguments, parse_arguments
from unitrain.cli.help import help_text
from unitrain.engine.display import say
from unitrain.errors import ConfigError, UnitrainError
from unitrain.utils.signals import Interrupted
from unitrain.utils.terminal import show, silence


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), sys.stderr)


_HANDLER = _AboveTheBar()


def main(argv: Sequence[str] | None = None) -> int:
    log = logging.getLogger("unitrain")
    log.setLevel(logging.INFO)
    log.addHandler(_HANDLER)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path or a class name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(parse_arguments(sys.argv[1:] if argv is None else argv))
    except UnitrainError as error:
        say(f"error: {error}", sys.stderr)
        return error.exit_code
    except Interrupted as interruption:
        say(str(interruption), sys.stderr)
        return interruption.exit_code
    except MemoryError:
        remedy = (
            "Lower data.batch_size, or use gradient accumulation (train.accumulate=N) "
            "or activation recomputation (train.recompute=true)."
        )
        say(f"error: There is not enough memory.\n{remedy}", sys.stderr)
        return ConfigError.exit_code
    except BrokenPipeError:
        # A reader such as `head` has had enough.
        silence(sys.stdout)
        return 128 + signal.SIGPIPE
    finally:
        log.removeHandler(_HANDLER)


def _run(arguments: Arguments) -> int:
    if arguments.help:
        show(help_text())
        return 0
    if arguments.version:
        show(f"unitrain {importlib.metadata.version('unitrain')}")
        return 0
    # These import Hydra, which --help can do without.
    from unitrain.cli.dispatch import run_command
    from unitrain.cli.sweep import run_sweep

    return run_sweep(arguments) if arguments.multirun else run_command(arguments)
