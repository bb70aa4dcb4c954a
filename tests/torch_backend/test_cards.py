"""What can be shown of PyTorch's cards without one."""

import contextlib
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.launches.card_route import as_on_a_card
from tests.doctor.test_fused_kernels import ATTENTION, SHARED, check
from unitrain import Device
from unitrain.backend import providers
from unitrain.backend.launch import Launch
from unitrain.backend.transfers import one_ahead
from unitrain.distributed.group import Group
from unitrain.distributed.placement import Placement
from unitrain.errors import BackendError, ConfigError
from unitrain_torch import diagnosis, startup, transfers
from unitrain_torch.chip import Chip

on_torch = pytest.mark.parametrize("backend_name", ["torch"], indirect=True)
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1"}


@on_torch
def test_a_gpus_kernels_give_the_right_values_and_gradients(backend, mode, monkeypatch):
    names = [*ATTENTION, *SHARED, "momentum_update of many, Nesterov", "rms_norm"]
    names += ["momentum_update", "momentum_update Nesterov", "adam_update"]
    assert check(as_on_a_card(backend), mode, names, monkeypatch) == {
        *("flash_attention", "softmax_cross_entropy", "rms_norm"),
        *("flat_join", "flat_split", "momentum_update_many", "adam_update_many"),
    }


def test_a_step_waits_for_its_batchs_copy_and_for_no_later_one(monkeypatch):
    events = []
    copying = SimpleNamespace(record_event=lambda: events.count("copy"))
    computing = SimpleNamespace(wait_event=lambda number: events.append(f"wait for {number}"))
    cards = SimpleNamespace(
        Stream=lambda device: copying,
        stream=lambda stream: events.append("copy") or contextlib.nullcontext(),
        current_stream=lambda device: computing,
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: cards)
    monkeypatch.setattr(transfers, "upload", lambda array, device: mock.Mock(array=array))
    batches, arrived = [{"x": np.float32([n])} for n in range(2)], {}
    for batch in one_ahead(batches, transfers.CardTransfers("cuda:0"), arrived):
        assert arrived[id(batch["x"])].array is batch["x"]
        arrived[id(batch["x"])].record_stream.assert_called_once_with(computing)
    assert events == ["copy", "copy", "wait for 1", "wait for 2"]


def test_a_worker_takes_the_card_of_its_local_rank(monkeypatch):
    cards = mock.Mock(**{"device_count.return_value": 2})
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "get_device_module", {"cuda": cards}.get)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert startup.select_device(Device("gpu")) == torch.device("cuda:1")
    cards.set_device.assert_called_once_with(torch.device("cuda:1"))
    with pytest.raises(BackendError, match="cannot use gpu:2: it sees 2"):
        startup.select_device(Device("gpu", 2))


@pytest.mark.parametrize(
    ("is_new", "halves", "rounding"),
    [(True, ("float16", "bfloat16"), "HF32"), (False, ("float16",), "float16")],
)
def test_an_ascend_chip_is_asked_for_its_precisions(monkeypatch, is_new, halves, rounding):
    utils = SimpleNamespace(is_support_inf_nan=lambda: is_new)
    npu = SimpleNamespace(is_bf16_supported=lambda: is_new, utils=utils)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=npu))
    chip = Chip.detect("ascend", None)
    assert (chip.half_precisions, chip.rounding[0], chip.saturates) == (
        halves,
        rounding,
        not is_new,
    )


def test_doctor_refuses_a_torch_npu_for_another_pytorch(tmp_path, monkeypatch):
    (tmp_path / "torch_npu").mkdir()
    (tmp_path / "torch_npu/version.py").write_text("__version__ = '2.1.0.post13'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    findings = diagnosis.TorchDiagnosis().check_toolkit("ascend")
    (fault,) = (finding.text for finding in findings if finding.level == "FAILED")
    assert fault.startswith("torch_npu 2.1.0.post13 is not built for torch 2.")


@pytest.mark.parametrize(
    ("kind", "variable"), [("gpu", "CUDA_VISIBLE_DEVICES"), ("ascend", "ASCEND_RT_VISIBLE_DEVICES")]
)
def test_torchrun_sees_only_the_chosen_cards(kind, variable, tmp_path):
    environment = {variable: "4,5,6,7", "PET_STANDALONE": "1"}
    command = providers()["torch"].launcher.command(Launch(kind, (3, 1)), [], tmp_path, environment)
    assert command.environment[variable] == "5,7"
    assert "PET_STANDALONE" not in command.environment


def test_torchruns_variables_give_the_place_whatever_a_platform_has_set():
    table = {"RANK_TABLE_FILE": "hccl.json", "RANK_ID": "0", "RANK_SIZE": "16"}
    scheduler = {"PADDLE_TRAINERS_NUM": "1", "PADDLE_TRAINER_ID": "0"}
    assert Placement.from_environment(TORCHRUN | table | scheduler) == Placement(5, 8, 1)
    assert Placement.from_environment({"RANK": "1", "WORLD_SIZE": "2"}) == Placement()


def test_another_backend_under_torchrun_is_refused(monkeypatch):
    for name, value in TORCHRUN.items():
        monkeypatch.setenv(name, value)
    backend = mock.Mock()
    backend.name = "paddle"
    with pytest.raises(ConfigError, match=r"the backend is paddle.\nSet backend=torch"):
        Group.join(backend)
