"""What can be shown of cards without one."""

import json
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.network import isolated
from tests.toys import losses, summary_of
from unitrain.backend import Device, providers
from unitrain.backend.launch import Launch
from unitrain.backend.transfers import Transfers, one_ahead
from unitrain.cli import main
from unitrain.distributed.placement import Placement
from unitrain.errors import BackendError, ConfigError

on_paddle = pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)

NOTE = "import json, os; json.dump({**os.environ}, open(os.environ['PADDLE_TRAINER_ID'], 'w'))"
INCLUDES = "vector", "string", "cstring", "cstdlib", "cstdio", "iostream"
# One kernel of its own lets the card keep state in a static program.
ENTRY = """
#include "paddle/phi/capi/all.h"
extern "C" void InitPlugin(CustomRuntimeParams *p) { InitFakeCPUDevice(p); }
template <typename T>
void Assign(const phi::Context& context, const phi::DenseTensor& x, phi::DenseTensor* out) {
  std::memmove(context.template Alloc<T>(out), x.data<T>(), x.numel() * sizeof(T));
}
PD_BUILD_PHI_KERNEL(assign, FakeCPU, ALL_LAYOUT, Assign, float) {}
"""
# Paddle cannot copy a variable through its fall back to the CPU. A training step needs that.
COPY = """
template <typename T>
void Copy(const phi::Context& c, const paddle::optional<phi::DenseTensor>& x, phi::DenseTensor* y) {
  Assign<T>(c, *x, y);
}
PD_BUILD_PHI_KERNEL(assign_raw, FakeCPU, ALL_LAYOUT, Copy, float) {}
"""


@on_paddle
@pytest.mark.parametrize(
    ("visible", "cards", "selected"), [("4,5", (0, 1), "01"), ("4,5,6", (2, 0), "20")]
)
def test_kunlun_workers_get_places_in_the_visible_list(
    backend_name, tmp_path, visible, cards, selected
):
    launch, environment = Launch("xpu", cards, port=8118), {"XPU_VISIBLE_DEVICES": visible}
    launcher = providers()[backend_name].launcher
    command = launcher.command(launch, ["-c", NOTE], tmp_path / "logs", os.environ | environment)
    subprocess.run(isolated(command.argv), env=command.environment, cwd=tmp_path, check=True)
    for rank, place in enumerate(selected):
        seen = json.loads((tmp_path / str(rank)).read_text())
        assert (seen["FLAGS_selected_xpus"], seen["XPU_VISIBLE_DEVICES"]) == (place, visible)
        assert Placement.from_environment(seen) == Placement(rank, 2, rank)


def test_ascend_workers_see_only_their_cards_and_keep_canns_python_path(tmp_path):
    environment = {"ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7", "PYTHONPATH": "/cann/tbe"}
    launcher = providers()["mindspore"].launcher
    seen = launcher.command(Launch("ascend", (3, 1)), [], tmp_path, environment).environment
    assert (seen["ASCEND_RT_VISIBLE_DEVICES"], seen["PYTHONPATH"]) == ("5,7", "/cann/tbe")
    assert launcher.one_card("ascend", 2, environment) == {"ASCEND_RT_VISIBLE_DEVICES": "6"}


def test_msrun_does_not_inherit_a_notebooks_rank_table(tmp_path):
    tables = dict.fromkeys(["RANK_TABLE_FILE", "MINDSPORE_HCCL_CONFIG_PATH"], "nbstart_hccl.json")
    command = providers()["mindspore"].launcher.command(
        Launch("ascend", (0, 1)), [], tmp_path, tables
    )
    assert not tables.keys() & command.environment.keys()


@pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
def test_ascend_cards_do_not_try_to_meet_without_hccl(backend):
    from unitrain_mindspore.collectives import join

    with mock.patch.dict(os.environ), pytest.raises(BackendError, match=r"hccl-\*\.whl"):
        join(Device("ascend"))


def test_a_rank_table_gives_a_place_only_with_a_rank():
    table = {"RANK_TABLE_FILE": "hccl.json", "RANK_SIZE": "16"}
    assert Placement.from_environment(table) == Placement()
    per_card = table | {"RANK_ID": "11", "ASCEND_DEVICE_ID": "3", "DEVICE_ID": "7"}
    assert Placement.from_environment(per_card) == Placement(11, 16, 3)
    with pytest.raises(ConfigError, match="RANK_ID is 'job-0'"):
        Placement.from_environment(table | {"RANK_ID": "job-0"})


class Recorded(Transfers):
    def __init__(self):
        self.sent, self.closed = [], False

    def send(self, arrays):
        self.sent.append([f"copy of {array.item()}" for array in arrays])

    def receive(self):
        return self.sent.pop(0)

    def close(self):
        self.closed = True


def test_the_next_batch_is_on_its_way_while_one_is_used():
    transfers, arrived = Recorded(), {}
    seen = [
        (arrived[id(batch["x"])], len(transfers.sent))
        for batch in one_ahead(({"x": np.uint8(n)} for n in range(3)), transfers, arrived)
    ]
    assert seen == [("copy of 0", 1), ("copy of 1", 1), ("copy of 2", 0)]
    assert transfers.closed
    assert not arrived


def build_fake_card(folder, kernels=""):
    """Paddle's own fake card, whose memory is no CPU place though its kernels are the CPU's."""
    if not shutil.which("g++"):
        pytest.skip("Needs g++")
    wheel = Path(find_spec("paddle").origin).parent
    fake = (wheel / "include/paddle/phi/backends/custom/fake_cpu_device.h").read_text()
    # It comes with one megabyte of memory.
    roomy = fake.replace("1024 * 1024UL", "1UL << 30")
    source = "\n".join([*(f"#include <{name}>" for name in INCLUDES), roomy, ENTRY, kernels])
    flags = ["-w", "-std=c++17", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE"]
    paths = [f"-I{wheel}/include", f"-L{wheel}/libs", f"-Wl,-rpath,{wheel}/libs"]
    files = ["-x", "c++", "-", "-o", folder / "libfake.so", "-lphi_core", "-lcommon"]
    subprocess.run(["g++", *flags, *paths, *files], input=source, text=True, check=True)
    return str(folder)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    return build_fake_card(tmp_path_factory.mktemp("plugins"), COPY)


@on_paddle
@pytest.mark.parametrize(("mode", "optimizer"), [("graph", "sgd"), ("eager", "adamw")])
@pytest.mark.slow_on("paddle", mode="eager")
def test_a_training_on_paddles_fake_card_is_that_on_cpu(
    backend_name, plugins, launch, mode, optimizer, tmp_path
):
    words = ["data.limit=100", "data.batch_size=20", "train.epochs=1", "train.log_every=1"]
    words += [f"mode={mode}", f"optimizer={optimizer}", "train.deterministic=true", "train.ema=0.9"]
    launch(*words, "device=custom", "out=card", CUSTOM_DEVICE_ROOT=plugins).finish()
    assert main([*words, "backend=paddle", f"out={tmp_path}/cpu"]) == 0
    np.testing.assert_allclose(losses(tmp_path / "card"), losses(tmp_path / "cpu"), atol=1e-4)
    card, cpu = summary_of(tmp_path / "card"), summary_of(tmp_path / "cpu")
    assert card["device"] == "custom"
    assert card["val"]["loss"] == pytest.approx(cpu["val"]["loss"], abs=1e-4)


@on_paddle
def test_an_update_that_would_fall_back_to_the_cpu_and_be_lost_is_refused(
    backend_name, plugins, launch
):
    output = launch("device=custom", "data.limit=100", CUSTOM_DEVICE_ROOT=plugins).finish(2)
    assert "The card has no kernel for momentum_update" in output
    assert "Traceback" not in output
