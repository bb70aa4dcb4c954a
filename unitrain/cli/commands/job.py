"""`job`: submit a training to ModelArts, follow it, stop it, and fetch its run folder."""

import dataclasses
import functools
import json
import logging
import os
import shlex
import tempfile
from pathlib import Path

from tqdm import tqdm

from unitrain.cli.arguments import Arguments
from unitrain.cli.preflight import require_trainable
from unitrain.cloud.connecting import open_store
from unitrain.cloud.jobs import JobError, Jobs, endpoint_of, project_of
from unitrain.cloud.mirror import Mirror, stamps_in
from unitrain.cloud.remote_run import JOB_FOLDER, run_files
from unitrain.cloud.request import submission
from unitrain.cloud.staging import READ, setting, storage_of
from unitrain.cloud.store import StorageError, Store, nothing_at
from unitrain.config.loading import load_config
from unitrain.config.schema import Config
from unitrain.errors import ConfigError
from unitrain.utils.address import Address
from unitrain.utils.terminal import show

log = logging.getLogger(__name__)

_ID = f"{JOB_FOLDER}/id"


def run(config: Config, arguments: Arguments) -> int:
    if arguments.action == "submit":
        return _submit(config, arguments)
    if config.job.dry_run:
        raise ConfigError(f"job {arguments.action} has no dry run.", "Only job submit has one.")
    if arguments.action == "download":
        return _download(config)
    jobs, job = Jobs(config.job, config.storage.region), _named_job(config)
    if arguments.action == "logs":
        return _show_log(jobs, job, config)
    status = jobs.status(job)
    if arguments.action == "stop" and status.phase in ("Creating", "Pending", "Running"):
        jobs.stop(job)
        status = jobs.status(job)
    show(f"{status.name} ({job}): {status.phase}, {tqdm.format_interval(status.seconds)}")
    for message in status.messages:
        show(message)
    return 0


def _submit(config: Config, arguments: Arguments) -> int:
    require_trainable(config, arguments, config.job.nodes)
    words = list(arguments.words)
    if arguments.card_batch is not None:
        words.append(f"batch_size={arguments.card_batch}")
    files = arguments.config_dir, arguments.config_name
    stated = load_config(arguments.words, *files).stated
    body, package, code = submission(config, stated, words, *files)
    if config.job.dry_run:
        endpoint = endpoint_of(config.job, config.storage.region)
        log.info("POST %s/v2/%s/training-jobs", endpoint, project_of(config.job) or "PROJECT_ID")
        log.info("In arguments.json: %s", shlex.join(package.words))
        show(json.dumps(body, indent=2, ensure_ascii=False))
        return 0
    jobs, (store, out) = Jobs(config.job, config.storage.region), _out(config)
    _require_inputs(config)
    _require_no_live_job(jobs, store, out)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        package.write(folder)
        for file in sorted(folder.iterdir()):
            store.with_retries(functools.partial(store.send, file, code / file.name))
        if config.job.environment:
            body["algorithm"]["environments"] = {n: os.environ[n] for n in config.job.environment}
        job = jobs.create(body)
        show(f"Submitted {body['metadata']['name']}: job.id={job}")
        (folder / "id").write_text(job)
        store.with_retries(lambda: store.send(folder / "id", out / _ID))
    return _show_log(jobs, job, config) if config.job.follow else 0


def _require_inputs(config: Config) -> None:
    for key in READ:
        if address := Address.parse(setting(config, key)):
            store = open_store(address.scheme, storage_of(config))
            if not (store.has_files_in(address) or (address.key and store.entry(address))):
                raise nothing_at(key, address)


def _require_no_live_job(jobs: Jobs, store: Store, out: Address) -> None:
    if (job := _recorded_job(store, out)) is None:
        return
    try:
        status = jobs.status(job)
    except JobError as error:
        # The job may have been deleted in the console.
        if error.status in (400, 404):
            return
        raise
    if not status.ended:
        raise ConfigError(
            f"{out} belongs to the job {job}, which is {status.phase}.",
            "Wait for it or stop it, or choose another out=.",
        )


def _show_log(jobs: Jobs, job: str, config: Config) -> int:
    for text in jobs.log(job, config.job.node, follow=config.job.follow):
        show(text, end="")
    return int(config.job.follow and jobs.status(job).phase != "Completed")


def _download(config: Config) -> int:
    if config.out is None and config.job.id:
        code = Jobs(config.job, config.storage.region).status(config.job.id).code_dir
        run_folder, found, _ = code.rpartition(f"/{JOB_FOLDER}/code-")
        config = dataclasses.replace(config, out=Path(f"obs:/{run_folder}") if found else None)
    store, out = _out(config)
    folder = config.output or Path("runs", out.name)
    if Address.parse(folder):
        raise ConfigError("output is in a store.", "Give output= a folder on this machine.")
    entries = run_files(store, out)
    entries = {n: e for n, e in entries.items() if not n.startswith((f"{JOB_FOLDER}/code-", _ID))}
    if not entries:
        raise nothing_at("out", out)
    mirror = Mirror(store, out, folder, str(out))
    mirror.read_ledger()
    present = stamps_in(folder)
    own = {name for name, stamp in present.items() if mirror.has_copied(name, stamp)}
    if clashes := sorted((present.keys() - own) & entries.keys()):
        raise ConfigError(
            f"{folder / clashes[0]} is no copy from {out}, and would be overwritten.",
            "Give output= a new folder.",
        )
    mirror.pull(entries)
    for name in own - entries.keys():
        mirror.remove(name)
    show(f"{out} is in {folder}.")
    return 0


def _out(config: Config) -> tuple[Store, Address]:
    if (out := Address.parse(config.out)) is None:
        raise ConfigError("No job is named.", "Give its out=obs://BUCKET/FOLDER, or its job.id=.")
    return open_store(out.scheme, storage_of(config)), out


def _named_job(config: Config) -> str:
    if config.job.id:
        return config.job.id
    store, out = _out(config)
    if (job := _recorded_job(store, out)) is None:
        raise StorageError(f"No job was submitted with out={out}.", "Check it, or give job.id=.")
    return job


def _recorded_job(store: Store, out: Address) -> str | None:
    if (entry := store.entry(out / _ID)) is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        store.download(out / _ID, entry, Path(folder, "id"), lambda count: None)
        return Path(folder, "id").read_text(errors="replace").strip()
