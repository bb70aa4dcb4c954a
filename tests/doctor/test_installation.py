import os
import sys
from pathlib import Path

import pytest

from tests.toys import fake_framework
from unitrain.cli import main
from unitrain.doctor import host
from unitrain.doctor.versions import check_wheel
from unitrain_mindspore import diagnosis as ascend
from unitrain_paddle import diagnosis as kunlun

TBE = "opp/built-in/op_impl/ai_core/tbe"


def faults(findings):
    return [f"{f.text} {f.remedy}" for f in findings if f.level in ("FAILED", "warning")]


@pytest.mark.slow
def test_a_framework_that_crashes_on_import_hides_nothing_else(doctor, site):
    (site / "mindspore.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    broken, sound = doctor(code=1).split("Backend paddle")
    assert "It does not start on cpu. The process was ended by SIGILL" in broken
    assert "Install a build for this CPU" in broken
    assert "It loads and computes on cpu" in sound
    assert "Failures: 1." in sound
    assert not list(Path().glob("*.txt"))


@pytest.mark.parametrize(("words", "code"), [((), 0), (("backend=mindspore", "device=cpu"), 1)])
def test_a_missing_framework_fails_only_if_it_is_needed(doctor, site, words, code):
    (site / "sitecustomize.py").write_text("import sys; sys.modules['mindspore'] = None")
    assert 'pip install "unitrain[mindspore]"' in doctor(*words, code=code)


def test_the_report_holds_no_secret_and_only_listed_variables(doctor, site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.parent))
    monkeypatch.setenv("HUAWEICLOUD_SDK_SK", "dummy-signing-secret")
    monkeypatch.setenv("HF_TOKEN", "dummy-hub-token")
    monkeypatch.setenv("MY_PROJECT", "codename")
    monkeypatch.setenv("XPU_VISIBLE_DEVICES", "4,5")
    (site / "paddle.py").write_text(
        "from os import environ as e\n"
        "raise OSError(f\"{e['HUAWEICLOUD_SDK_SK']} {e['HF_TOKEN']} http://me:dummy-pw@localhost/\")"
    )
    shown = doctor("device=xpu", "output=报告 (1).txt", code=1)
    report = Path("报告 (1).txt").read_text()
    for text in (shown, report):
        assert "OSError: *** *** http://***@localhost/" in text
        assert "dummy" not in text
        assert "paddlepaddle-xpu is not installed" in text
        assert "No op and no training was run on xpu" in text
    assert "XPU_VISIBLE_DEVICES=4,5" in report
    assert "PYTHONPATH=~/site" in report
    assert "codename" not in report


def test_versions_that_do_not_fit_get_the_command_that_mends_them(install):
    assert faults(check_wheel("mindspore", ["mindspore"])) == []
    install("numpy", "2.1.0")
    install("protobuf", "3.20.1")
    numpy, protobuf = faults(check_wheel("mindspore", ["mindspore"]))
    assert 'but 2.1.0 is installed. Run pip install "numpy<2"' in numpy
    assert 'Run pip install "protobuf>=7.34.1"' in protobuf


def test_the_xpu_wheel_may_not_share_with_another(install):
    install("paddlepaddle-xpu", "3.3.0")
    (both,) = faults(check_wheel("paddle", kunlun.PaddleDiagnosis.wheels))
    assert "pip uninstall paddlepaddle paddlepaddle-xpu" in both


def test_an_unsupported_framework_fails_once_and_is_not_loaded(doctor, site):
    fake_framework(site, "paddle", "2.6.1")
    out = doctor("backend=paddle", "device=cpu", code=1)
    assert "paddle 2.6.1 is installed, but unitrain supports paddle>=3.1,<3.4." in out
    assert "Failures: 1." in out


def test_lists_of_visible_xpus_that_disagree_are_named(install, tmp_path, monkeypatch):
    install("paddlepaddle-xpu", "3.3.0")
    (tmp_path / "xpu0").touch()
    monkeypatch.setattr(kunlun, "DEVICE_FILES", tmp_path)
    monkeypatch.setenv("XPU_VISIBLE_DEVICES", "4,5")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert faults(kunlun.PaddleDiagnosis().check_toolkit("xpu")) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (fault,) = faults(kunlun.PaddleDiagnosis().check_toolkit("xpu"))
    assert "launcher reads XPU_VISIBLE_DEVICES" in fault


@pytest.fixture
def cann(tmp_path, site, monkeypatch):
    """The files of a user's CANN and a card, and the variables that set_env.sh exports."""
    home = tmp_path / "Ascend/ascend-toolkit/latest"
    (home / "compiler").mkdir(parents=True)
    (home / "compiler/version.info").write_bytes(b"\xef\xbb\xbfVersion=8.3.0.1.200\r\n")
    for file in (home.parent / "set_env.sh", tmp_path / "davinci0"):
        file.touch()
    for module in ("te", "hccl", "sympy"):
        (site / f"{module}.py").touch()
    monkeypatch.setattr(ascend, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(ascend, "SYSTEM_ROOT", tmp_path / "system")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    for name, folder in {
        "PYTHONPATH": TBE,
        "LD_LIBRARY_PATH": "lib64",
        "ASCEND_OPP_PATH": "opp",
    }.items():
        monkeypatch.setenv(name, str(home / folder), prepend=":")
    return home


def toolkit_faults():
    return faults(ascend.MindSporeDiagnosis().check_toolkit("ascend"))


def test_a_complete_cann_passes(cann):
    assert toolkit_faults() == []


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("ASCEND_HOME_PATH", "", "CANN is not set up"),
        ("ASCEND_HOME_PATH", "/gone", "cannot be opened"),
        ("PYTHONPATH", "/my/project", "PYTHONPATH=FOLDER:$PYTHONPATH"),
        ("LD_LIBRARY_PATH", "/my/libs", "LD_LIBRARY_PATH lacks"),
    ],
)
def test_a_lost_variable_names_the_script_to_source(cann, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    (fault,) = toolkit_faults()
    assert cause in fault
    assert f"source {cann.parent}/set_env.sh" in fault
    assert ascend.remedy_for_missing("ascend") == fault


def test_an_old_cann_a_missing_te_and_no_card_are_each_named(cann, site, tmp_path):
    (cann / "compiler/version.info").write_text("Version=8.1.RC1\n")
    (site / "te.py").unlink()
    (tmp_path / "davinci0").unlink()
    card, version, te = toolkit_faults()
    assert "npu-smi" in card
    assert "CANN is 8.1.RC1" in version
    assert "-m pip install $ASCEND_HOME_PATH/lib64/te-*.whl" in te


@pytest.mark.slow
def test_ascend_without_cann_fails_and_runs_nothing_on_the_cpu(doctor, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    out = doctor("device=ascend", code=1)
    assert "set_env.sh" in out
    assert "No op and no training was run on ascend" in out
    assert "Backend paddle" not in out


@pytest.mark.parametrize(
    "words", ["device=tpu", "device=ascend backend=paddle", "devices=0", "output=."]
)
def test_a_mistake_is_refused_before_any_check(capsys, words):
    assert main(["doctor", *words.split()]) == 2
    assert capsys.readouterr().out == ""


def test_the_accepted_cann_versions_are_those_of_the_installed_mindspore(cann, site, monkeypatch):
    monkeypatch.delitem(sys.modules, "mindspore", raising=False)
    assert ascend.accepted_cann_versions() == ["8.2", "8.3", "8.5", "9.0", "9.1"]
    checks = fake_framework(site, "mindspore", "2.7.2") / "run_check"
    (unknown,) = toolkit_faults()
    assert "which CANN it takes" in unknown
    checks.mkdir()
    (checks / "_check_version.py").write_text(
        'class GPUEnvChecker:\n  self.version = ["11.6"]\n'
        'class AscendEnvChecker:\n  self.version = ["8.5"]\n'
    )
    (fault,) = toolkit_faults()
    assert "CANN is 8.3.0.1.200. MindSpore 2.7.2 takes CANN 8.5." in fault


def test_a_missing_hccl_fails_on_a_host_with_several_cards(cann, site, tmp_path):
    def levels():
        findings = ascend.MindSporeDiagnosis().check_toolkit("ascend")
        return [finding.level for finding in findings if "hccl-*.whl" in finding.remedy]

    (site / "hccl.py").unlink()
    assert levels() == ["warning"]
    (tmp_path / "davinci1").touch()
    assert levels() == ["FAILED"]


@pytest.mark.parametrize(
    ("setting", "quota", "remedy"),
    [
        ("8", "max 100000", None),
        ("64", "max 100000", "export OMP_NUM_THREADS=8"),
        ("8", "150000 100000", "export OMP_NUM_THREADS=2"),
        ("many", "max 100000", "Unset it"),
    ],
)
def test_threads_are_held_against_cores_and_quota(tmp_path, monkeypatch, setting, quota, remedy):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert [remedy in fault for fault in faults(host.check_host())] == ([True] if remedy else [])
