"""What `job submit` asks of the platform and of the image. None of this needs a store."""

import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from unitrain.cloud import requirements
from unitrain.cloud.request import submission
from unitrain.config.loading import load_config

NEW = "mindspore_2.7.2-cann_8.5.2-py_3.11-hce_2.0.2512-aarch64-snt9b"
OLD = "mindspore_2.2.0-cann_7.0.1-py_3.9-euler_2.10.7-aarch64-snt9b"
TORCH = "pytorch_2.1.0-cuda_12.1-py_3.10.6-ubuntu_22.04-x86_64"
GPU = "job.flavor=modelarts.vm.gpu.v100"
RUN = "out=obs://bucket/run", "job.region=cn-north-4", "job.flavor=modelarts.bm.npu.arm.8snt9b1"


@pytest.fixture
def dry_run(cli):
    return lambda words, code=0: cli("job", "submit", "--dry-run", *RUN, *words.split(), code=code)


def written(*words):
    """Return the request and the code folder."""
    words = [*RUN, f"job.engine_version={NEW}", *words]
    resolved = load_config(words)
    body, package, _ = submission(resolved.config, resolved.stated, words, None, "config")
    Path("code").mkdir(exist_ok=True)
    package.write(Path("code"))
    return body, Path("code").absolute()


def needs_of(*words):
    return requirements.job_requirements(load_config(words).config, ["paddle"], "")


def boot(code, *words):
    variables = {"PATH": os.defpath, "UNITRAIN_CACHE": os.environ["UNITRAIN_CACHE"]}
    variables |= {"PIP_NO_INDEX": "1"}
    command = [sys.executable, code / "boot.py", *words]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"job.engine_version={OLD}", "has Python 3.9 and mindspore 2.2.0, which cannot run"),
        (f"job.image=me/mindspore_2_2:{OLD}-20231107", "tag the image anew"),
        (f"job.engine_version={NEW} job.image=me/ms:{OLD}", "job.image has Python 3.9"),
        ("job.engine_version=MindSpore-1.3-python3.7-aarch64", "Python 3.7 and mindspore 1.3"),
        (f"job.engine_version={NEW.replace('3.11', '3.13')}", "has Python 3.13, which"),
        (f"job.engine_version={NEW.replace('2.7.2', '2.6.0')}", "has mindspore 2.6.0, which"),
        (f"job.engine_version={NEW.replace('2.7.2', '2.11.0')}", "has mindspore 2.11.0, which"),
        (f"job.engine_version={NEW} backend=paddle device=custom", "and paddle>=3."),
        (f"job.engine_version={TORCH} {GPU}", "has pytorch 2.1.0"),
        (f"job.image=me/p:paddlepaddle_2.6.1-py_3.10 {GPU}", "has paddle 2.6.1"),
        (f"job.engine_version={NEW} backend=paddle", "job.flavor means device=ascend"),
        (f"job.engine_version={NEW} device=gpu", "job.flavor is for ascend"),
        (f"job.engine_version={NEW} {GPU}", "job.engine_version is for ascend"),
        (f"job.engine_version={NEW} job.flavor=modelarts.kat1.8xlarge", "first-generation"),
        (f"job.engine_version={NEW.replace('snt9b', 'snt3p')}", "a chip for inference"),
        (f"job.engine_version={NEW.replace('aarch64', 'x86_64')}", "built for x86"),
        (f"job.engine_version={NEW} device=xpu", "job.flavor is for ascend"),
        (f"job.engine_version=mindspore_2.7.2-cuda_11.6 {GPU}", "job.engine is Ascend-Powered"),
        (f"job.engine_version={NEW} data.batch_size=20", "a multiple of 8"),
        (f"job.engine_version={NEW} data.batch_size=20 devices=4 job.nodes=2", "a multiple of 8"),
        (f"job.engine_version={NEW} devices=[0,8]", "job.flavor's 8 cards"),
        (
            f"job.engine_version={NEW.replace('snt9b', 'snt9')} job.flavor=modelarts.kat1.8xlarge "
            "train.amp=O1 train.dtype=bfloat16",
            "with no bfloat16",
        ),
        ("", "The job has no image"),
    ],
)
def test_an_image_that_cannot_run_the_job_is_refused(dry_run, words, message):
    result = dry_run(words, code=2)
    assert message in result.err
    assert (len(result.err.splitlines()), result.out) == (2, "")


def test_another_version_is_accepted_only_if_the_job_gets_the_override(dry_run, monkeypatch):
    monkeypatch.setenv("UNITRAIN_ANY_VERSION", "1")
    engine = f"job.engine_version={NEW.replace('2.7.2', '2.11.0')}"
    assert "has mindspore 2.11.0" in dry_run(engine, code=2).err
    assert "2.11.0" in dry_run(f"{engine} job.environment=[UNITRAIN_ANY_VERSION]").out


@pytest.mark.parametrize(
    "words",
    [
        f"job.engine_version={NEW}",
        "job.engine_version=mindspore_2.7.0rc1-cann_8.2.rc1-py_3.11-euler_2.10.11-aarch64-snt9b",
        f"job.engine_version={OLD} job.image=me/ms:{NEW}",
        f"job.engine_version={TORCH} {GPU} job.engine=PyTorch job.code=mine",
        f"job.engine_version={NEW} data.batch_size=20 devices=4",
        f"job.engine_version={NEW} job.nodes=3 --batch_size=5",
    ],
)
def test_an_image_that_can_is_accepted_without_a_warning(dry_run, words):
    Path("mine").mkdir()
    Path("mine/requirements.txt").write_text("paddlepaddle_gpu==3.2.2")
    assert "warning" not in dry_run(words).err


def test_the_manuals_jobs_pass_every_check(cli, monkeypatch):
    for name in ("HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK"):
        monkeypatch.setenv(name, "dummy")
    manual = (Path(__file__).parents[2] / "docs" / "modelarts.md").read_text().replace("\\\n", "")
    for name, value in re.findall(r'(?m)^(RUN|IMAGE)="(.*)"$', manual):
        manual = manual.replace(f"${name}", value)
    (command,) = re.findall(r"(?m)^unitrain (job submit .*)", manual)
    assert "warning" not in cli(*shlex.split(command), "--dry-run").err


def test_what_a_name_does_not_tell_is_reported_and_not_guessed(dry_run):
    said = dry_run("job.image=me/mindspore_1.0:1.3 job.flavor=null job.pool=p device=ascend").err
    assert "job.image does not tell its Python, framework or chip" in said
    assert "job.pool does not tell its chip" in said
    assert "only if job.image has MoXing" in said
    assert "cards of job.flavor idle" in dry_run(f"job.engine_version={NEW} device=cpu").err
    assert "does not tell its Python or chip" in dry_run("job.engine_version=mindspore-2.10").err


def test_an_engine_with_a_custom_image_gets_moxing(dry_run):
    body = json.loads(dry_run(f"job.engine_version={OLD} job.image=me/ms:1 job.restarts=0").out)
    assert body["algorithm"]["engine"] == {
        "engine_name": "Ascend-Powered-Engine",
        "engine_version": OLD,
        "image_url": "me/ms:1",
        "install_sys_packages": True,
    }
    assert body["algorithm"]["boot_file"] == body["algorithm"]["code_dir"] + "boot.py"
    assert "annotations" not in body["metadata"]


def test_settings_reach_the_job_though_no_parameter_has_a_dot_in_its_name(cli):
    words = "optimizer.lr=0.5", "optimizer=adam", "data.root=obs://b/花 1", "data=folder", "seed=3"
    body, code = written(*words)
    parameters = body["algorithm"]["parameters"]
    assert {each["name"] for each in parameters} == {"out", "optimizer", "data", "seed"}
    result = boot(code, *(f"--{each['name']}={each['value']}" for each in parameters), "--cfg")
    assert (result.returncode, result.stderr) == (0, "")
    expected = cli(*words, RUN[0], "storage.region=cn-north-4", "--cfg").out
    assert yaml.safe_load(result.stdout) == yaml.safe_load(expected)


def test_the_boot_file_changes_to_job_python_and_refuses_an_unsupported_one(monkeypatch):
    Path("other").symlink_to(sys.executable)
    monkeypatch.setattr(requirements, "supported_pythons", lambda: ["3.99"])
    for python, message in (("other", "other is Python 3."), ("none", "job.python is")):
        _, code = written("job.image=me/ms:1", f"job.python={Path(python).absolute()}")
        result = boot(code)
        assert message in result.stderr
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 2)


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("model.pretrained=timm/resnet18.a1_in1k", ["huggingface-hub"]),
        ("model.pretrained=hf://timm/resnet18.a1_in1k", ["huggingface-hub"]),
        ("model.pretrained=obs://bucket/weights", []),
        ("job.environment=[HUAWEICLOUD_SDK_AK]", ["boto3"]),
        ("job.environment=[HOME]", []),
    ],
)
def test_a_job_gets_the_extras_that_its_settings_need(monkeypatch, words, extra):
    monkeypatch.setenv("HUAWEICLOUD_SDK_AK", "dummy")
    added = set(needs_of(words)["packages"]) - set(needs_of()["packages"])
    assert [re.match(r"[\w-]+", line)[0] for line in added] == extra


def test_a_backends_extra_comes_without_its_framework_and_keeps_its_markers(monkeypatch):
    lines = [
        "numpy>=1.26",
        'paddlepaddle>=3.2; extra == "paddle"',
        'numpy<2; extra == "paddle"',
        'unitrain[xpu]; extra == "paddle"',
        'setuptools; platform_machine == "aarch64" and extra == "xpu"',
    ]
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: lines)
    needs = needs_of()
    assert needs["packages"] == ["numpy>=1.26"]
    assert needs["frameworks"][0]["packages"] == ['setuptools; platform_machine == "aarch64"']
