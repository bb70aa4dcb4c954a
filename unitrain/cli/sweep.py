"""`--multirun`: every combination of values, each in a fresh process and a folder of its own."""

import itertools
import signal
import subprocess
import sys

from unitrain.cli.arguments import Arguments
from unitrain.config.loading import load_config
from unitrain.config.overrides import alternatives_of
from unitrain.errors import ConfigError
from unitrain.train.run_folder import fresh_folder

MAX_JOBS = 1000


def run_sweep(arguments: Arguments) -> int:
    """A job that fails does not stop the others. The exit code is the highest of theirs."""
    choices = [alternatives_of(word, MAX_JOBS + 1) for word in arguments.words]
    jobs = list(itertools.islice(itertools.product(*choices), MAX_JOBS + 1))
    if len(jobs) > MAX_JOBS:
        raise ConfigError(f"The sweep has more than {MAX_JOBS} jobs.", "Sweep fewer values.")
    # Loading every job first finds a mistake in the last one before the first has run.
    configs = [load_config(job, arguments.config_dir, arguments.config_name).config for job in jobs]
    if len(jobs) > 1 and configs[0].output is not None:
        raise ConfigError("Every job would write the same output.", "Leave output out.")
    flags = ["--config-name", arguments.config_name]
    flags += ["--config-dir", str(arguments.config_dir)] if arguments.config_dir else []
    flags += ["--cfg", "job"] if arguments.show_config else []
    trains = arguments.command == "train" and not arguments.show_config
    folder = (configs[0].out or fresh_folder()) if trains else None
    results = []
    for number, job in enumerate(jobs):
        swept = " ".join(word for word, all_ in zip(job, choices, strict=True) if len(all_) > 1)
        print(f"job {number}: {swept}", flush=True)
        out = [f"out={folder / str(number)}"] if folder else []
        code = _run_job([arguments.command, *job, *out, *flags])
        results.append((code, f"job {number}: {f'exit code {code}' if code else 'done'}  {swept}"))
        if code - 128 in (signal.SIGINT, signal.SIGTERM):
            break
    print("\n".join(line for _, line in results))
    return max(code for code, _ in results)


def _run_job(words: list[str]) -> int:
    with subprocess.Popen([sys.executable, "-m", "unitrain", *words]) as job:
        # A terminal sends Ctrl-C to the job itself, and a second one would cost its checkpoint.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        on_terminate = signal.signal(signal.SIGTERM, lambda *_: job.terminate())
        try:
            code = job.wait()
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
            signal.signal(signal.SIGTERM, on_terminate)
    return code if code >= 0 else 128 - code
