"""`job`, with Huawei's real SDK against the stand-in."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.cloud import seaweed, stand_in
from tests.network import isolated
from unitrain.cloud import jobs, packing
from unitrain.engine.checkpoint import Checkpoints

PRESET = "job.flavor=modelarts.kat1.8xlarge", "job.engine_version=mindspore-2.10"
KEYS = "job.environment=[HUAWEICLOUD_SDK_AK,HUAWEICLOUD_SDK_SK]"
HOOKS = """
import os, time
from unitrain import Callback

class Hang(Callback):
    def on_step(self, run):
        if str(run.progress.step) == os.environ.get("HANG_AT"):
            time.sleep(600)

def sign(run, by):
    (run.folder / "signed.txt").write_text(by)
"""


@pytest.fixture
def platform(monkeypatch):
    monkeypatch.setenv("HUAWEICLOUD_SDK_PROJECT_ID", stand_in.PROJECT)
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0.01)
    with stand_in.Platform(*seaweed.WRITER) as server:
        yield server
        server.shutdown()


@pytest.fixture
def job(cli, store, platform):
    def run(action, *words, code=0, out="run"):
        named = [f"out={store / out}"] if out else []
        return cli("job", action, f"job.endpoint={platform.endpoint}", *named, *words, code=code)

    return run


def test_the_job_of_a_dry_run_can_be_watched_and_stopped(cli, platform, monkeypatch):
    """This needs no store, so it is the default tier's test of `job`."""
    monkeypatch.setenv("HUAWEICLOUD_SDK_AK", seaweed.WRITER[0])
    monkeypatch.setenv("HUAWEICLOUD_SDK_SK", seaweed.WRITER[1])
    endpoint = f"job.endpoint={platform.endpoint}"
    words = "submit", "--dry-run", endpoint, *PRESET, "job.name=first", "out=obs://bucket/run"
    platform.jobs["job-0"] = stand_in.Job(
        json.loads(cli("job", *words).out), "Running", b"a line\n"
    )
    assert cli("job", "status", endpoint, "job.id=job-0").out == "first (job-0): Running, 01:05\n"
    assert cli("job", "logs", endpoint, "job.id=job-0").out == "a line\n"
    assert "Terminating" in cli("job", "stop", endpoint, "job.id=job-0").out


def test_a_dry_run_prints_the_request_and_contacts_nothing(job, store, platform):
    store.relay.away = True
    words = "job.image=me/ms:1 job.pool=p1 job.nodes=2 job.name=first --epoch_size=3 --batch_size=8"
    result = job(
        "submit", "--dry-run", *words.split(), KEYS, "data=folder", "data.root=obs://b/花 1"
    )
    body, run = json.loads(result.out), (store / "run").removeprefix("obs:/")
    code = body["algorithm"].pop("code_dir")
    assert code.startswith(f"{run}/job/code-")
    parameters = {"train.epochs": "3", "out": store / "run", "data": "folder", "batch_size": "8"}
    assert body == {
        "kind": "job",
        "metadata": {"name": "first", "annotations": {"fault-tolerance/job-retry-num": "3"}},
        "algorithm": {
            "engine": {"image_url": "me/ms:1"},
            "command": f"python ${{MA_JOB_DIR}}/{Path(code).name}/boot.py",
            "parameters": [{"name": name, "value": value} for name, value in parameters.items()],
            "environments": {"HUAWEICLOUD_SDK_AK": "***", "HUAWEICLOUD_SDK_SK": "***"},
        },
        "spec": {
            "resource": {"pool_id": "p1", "node_count": 2},
            "log_export_path": {"obs_url": f"{run}/job/"},
        },
    }
    assert platform.requests == 0


def test_any_number_of_files_fit_but_keys_and_runs_stay_behind(job, store, platform):
    kept = {f"src/{number}.py" for number in range(1001)} | {"pip-requirements.txt"}
    left = {".env", "venv/pyvenv.cfg", "runs/a/checkpoints/recipe.json", "runs/a/config.yaml"}
    for name in kept | left:
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text("\ufeffscipy\r\n")
    assert "job.id=job-0" in job("submit", *PRESET, "job.code=mine").out
    algorithm = platform.jobs["job-0"].body["algorithm"]
    code = f"run/job/{Path(algorithm['code_dir']).name}"
    assert algorithm["boot_file"] == f"{algorithm['code_dir']}boot.py"
    assert "environments" not in algorithm
    assert store.names(code) == ["arguments.json", "boot.py", "code.zip", "pip-requirements.txt"]
    names = zipfile.ZipFile(io.BytesIO(store.get(f"{code}/code.zip"))).namelist()
    assert {name.removeprefix("code/") for name in names if name.startswith("code/")} == kept
    requirements = store.get(f"{code}/pip-requirements.txt").decode().split("\n")
    assert {"scipy", "numpy<2"} < set(requirements)
    assert [line for line in requirements if line.startswith("hydra-core")]


def test_a_job_is_found_by_its_run_folder_and_holds_it_until_it_ends(job, platform):
    job("submit", *PRESET, "job.name=first")
    assert job("status").out == "first (job-0): Pending, 01:05\n"
    assert "belongs to the job job-0" in job("submit", *PRESET, code=2).err
    assert "Terminating" in job("stop", "job.id=job-0", out=None).out
    platform.jobs["job-0"].phase = "Terminated"
    assert "Terminated" in job("stop").out
    job("submit", *PRESET)
    assert "job-1" in job("status").out


@pytest.mark.parametrize(("phase", "code"), [("Completed", 0), ("Failed", 1)])
def test_following_prints_each_line_once(job, platform, phase, code):
    job("submit", *PRESET)
    platform.preview_bytes = 40
    lines = [f"第 {step} 步 loss 0.5\n".encode() for step in range(7)]
    running = [("Running", b"".join(lines[:count])) for count in (1, 1, 2, 3, 4, 5, 6)]
    ending = None, (phase, b"".join(lines))
    platform.jobs["job-0"].script = [("Pending", b""), *running, *ending]
    assert job("logs", "--follow", code=code).out.encode() == b"".join(lines)
    assert "bytes of the log are left out" in job("logs").err


def test_download_updates_its_own_copy_and_overwrites_nothing_else(job, store):
    job("submit", *PRESET)
    store.put("run/metrics.jsonl", b"1\n")
    store.put("run/job/worker-0.log", b"log")
    job("download")
    store.put("run/metrics.jsonl", b"1\n2\n")
    job("download", "job.id=job-0", out=None)
    files = {str(file): file.read_text() for file in Path("runs").rglob("*") if file.is_file()}
    assert files == {"runs/run/metrics.jsonl": "1\n2\n", "runs/run/job/worker-0.log": "log"}
    Path("runs/run/metrics.jsonl").write_text("mine")
    assert "would be overwritten" in job("download", code=2).err
    assert Path("runs/run/metrics.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "unset", "message"),
    [
        ("", "HUAWEICLOUD_SDK_AK", "There are no credentials"),
        ("", "HUAWEICLOUD_SDK_PROJECT_ID", "The job has no project"),
        ("out=runs/a", "", "must be in OBS"),
        ("job.image=me/ms:1", "", "exactly one image"),
        ("job.flavor=null", "", "Set job.flavor"),
        ("job.name=a.b", "", "1 to 64"),
        ("job.environment=[MA_NUM_GPUS]", "", "None may start with MA_"),
        ("nodes=2", "", "Use job.nodes="),
        ("optimizer.lrr=1", "", "Did you mean optimizer.lr?"),
        ("data=folder data.root=photos", "", "which the job will not have"),
        ("data=folder data.root={store}/nothing", "", "nothing there"),
        ("callbacks.a._target_=mine.Hook", "", "Add job.code=."),
        ("job.code=photos", "", "that ModelArts takes"),
        ("backend=padle", "", "There is no backend 'padle'"),
        ("device=npu", "", "There is no device 'npu'"),
        ("backend=paddle device=ascend", "", "Use backend=mindspore"),
        ("devices=8 job.nodes=2 data.batch_size=24", "", "a multiple of 16"),
        ("model=yolov5n", "", "has no boxes"),
        ("--multirun optimizer.lr=0.1,0.2", "", "share one run folder"),
    ],
)
def test_a_job_that_would_fail_is_not_submitted(
    job, store, platform, photos, monkeypatch, words, unset, message
):
    Path("mine.py").touch()
    monkeypatch.setattr(packing, "MAX_BYTES", 10_000)
    monkeypatch.delenv(unset or "HANG_AT", raising=False)
    assert message in job("submit", *PRESET, *words.format(store=store / "").split(), code=2).err
    assert (platform.requests, store.names("run")) == (0, [])


def test_a_refusal_that_quotes_the_keys_is_shown_without_them(job, monkeypatch):
    monkeypatch.setenv("HUAWEICLOUD_SDK_SK", "dummy-wrong")
    monkeypatch.setenv("HUAWEICLOUD_SDK_SECURITY_TOKEN", "dummy-token")
    error = job("status", "job.id=job-0", code=2).err
    assert "APIGW.0301" in error
    assert "dummy" not in error


@contextlib.contextmanager
def container(server, store, job, **variables):
    """Run a job as the platform does, on an empty disk. On leaving, all of it is killed."""
    algorithm, disk = job.body["algorithm"], Path("disk").absolute()
    shutil.rmtree(disk, ignore_errors=True)
    code = disk / "user-job-dir" / Path(algorithm["code_dir"]).name
    code.mkdir(parents=True)
    folder = algorithm["code_dir"].partition(store.prefix)[2].rstrip("/")
    for name in store.names(folder):
        (code / name).write_bytes(store.get(f"{folder}/{name}"))
    flags = [f"--{each['name']}={each['value']}" for each in algorithm["parameters"]]
    flags += ["--init_method=tcp://127.0.0.1:6666", "--task_index=0"]
    boot = sys.executable, code / Path(algorithm["boot_file"]).name, *flags
    variables |= {name: value for name, value in os.environ.items() if name.startswith("OMP_")}
    variables |= {"PATH": os.defpath, "HOME": disk, "UNITRAIN_CACHE": disk / "cache"}
    variables |= {"MA_JOB_DIR": code.parent, "MA_NUM_HOSTS": 1, "MA_NUM_GPUS": 2}
    variables |= {"S3_ENDPOINT": f"127.0.0.1:{store.relay.port}", "S3_USE_HTTPS": 0}
    variables |= {"PYTHONPATH": "/cann/python", **algorithm["environments"]}
    command = isolated([sys.executable, stand_in.__file__, server.socket, store.relay.port, *boot])
    environment = {name: str(value) for name, value in variables.items()}
    with (
        Path("job.log").open("wb") as log,
        subprocess.Popen(command, cwd=disk, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                root = psutil.Process(process.pid)
                members = [root, *root.children(recursive=True)]
                # Frozen first, so that none can act on another's death.
                for action in (psutil.Process.suspend, psutil.Process.kill):
                    for member in members:
                        with contextlib.suppress(psutil.NoSuchProcess):
                            action(member)
            job.log += Path("job.log").read_bytes()


def test_a_killed_job_resumes_on_an_empty_disk_and_ends_as_an_unbroken_one(
    job, server, store, platform, photos, backend_name
):
    data = "花卉 (v2),a=b"
    store.put_folder(data, photos)
    Path("mine").mkdir()
    Path("mine/hooks.py").write_text(HOOKS + "\nassert '/cann/python' in os.environ['PYTHONPATH']")
    Path("conf").mkdir()
    Path("conf/short.yaml").write_text(
        "data: folder\ntrain: {epochs: 2, log_every: 1}\ncheckpoint: {every: 3}\ncallbacks:\n"
        "  hang: {_target_: hooks.Hang}\n"
        "  sign: {_target_: unitrain.cloud.hooks.After, function: hooks.sign, by: me}\n"
    )
    words = [*PRESET, KEYS, "job.code=mine", "--config-dir", "conf", "--config-name", "short"]
    words += [f"backend={backend_name}", f"--data_url={store / data}", "--batch_size=4"]
    for out in ("broken", "unbroken"):
        job("submit", *words, out=out)
    broken, unbroken = platform.jobs.values()

    with container(server, store, broken, HANG_AT=6) as process:
        while "step-00000004.safetensors" not in store.names("broken/checkpoints"):
            assert process.poll() is None, Path("job.log").read_text()
            time.sleep(0.5)
    for each in (broken, unbroken):
        with container(server, store, each) as process:
            assert process.wait() == 0, Path("job.log").read_text()
        each.phase = "Completed"

    log = job("logs", "--follow", out="broken").out
    assert "Resuming after step 4" in log
    assert seaweed.WRITER[1] not in log
    runs = []
    for out in ("broken", "unbroken"):
        job("download", out=out)
        folder = Path("runs", out)
        summary = json.loads((folder / "summary.json").read_text())
        assert (summary["steps"], summary["processes"]) == (8, 2)
        assert (folder / "signed.txt").read_text() == "me"
        runs.append(
            ((folder / "metrics.jsonl").read_text(), Checkpoints(folder).load("last").state)
        )
    np.testing.assert_equal(*runs)
