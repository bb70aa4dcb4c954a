"""Two and three processes beside one, under launchers that the user has started."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.conformance.case import assert_matches
from tests.conformance.reference import finite_differences
from tests.distributed import experiments
from tests.network import isolated
from tests.toys import (
    blobs,
    losses,
    on_base,
    python_path_with_tests,
    records,
    summary_of,
    trainer_for,
)
from unitrain.engine.checkpoint import Checkpoints
from unitrain.train import TrainConfig

pytestmark = pytest.mark.slow_on("mindspore")

# MindSpore's own time-out for a collective is 30 s.
DAWDLING = {("mindspore", 3): 32}


class Launched(NamedTuple):
    folder: Path
    world: int
    reports: list[dict]


def launcher(backend_name, world):
    if backend_name == "paddle":
        where = ["--master", "127.0.0.1:8118", "--host", "127.0.0.1", "--nproc_per_node", world]
        return [sys.executable, "-m", "paddle.distributed.launch", *where, sys.executable]
    sizes = [f"--worker_num={world}", f"--local_worker_num={world}"]
    return ["msrun", *sizes, "--master_addr=127.0.0.1", "--join=True", "python"]


# Two processes are the default tier's. In the slow tier, three show all that two would.
WORLDS = (
    pytest.param(2, marks=pytest.mark.only_on("paddle")),
    pytest.param(3, marks=pytest.mark.slow),
)


@pytest.fixture(scope="module", params=WORLDS)
def launched(backend_name, request, tmp_path_factory):
    world, folder = request.param, tmp_path_factory.mktemp("launched")
    script = ["-m", experiments.__name__, backend_name, DAWDLING.get((backend_name, world), 0)]
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": python_path_with_tests(),
        "MS_WORKER_IP": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
    }
    command = isolated([*launcher(backend_name, world), *script])
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=540)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-5000:]
    reports = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(world)]
    return Launched(folder, world, reports)


@pytest.mark.parametrize(
    ("name", "mode", "parts"),
    [("graph", "graph", 1), ("eager", "eager", 1), ("accumulated", "graph", 2)],
)
def test_the_run_is_that_of_one_process(backend, launched, tmp_path, name, mode, parts):
    experiments.train_branches(backend, tmp_path, mode, parts)
    run = launched.folder / name
    assert len(losses(run)) == 5
    np.testing.assert_allclose(losses(run), losses(tmp_path), atol=1e-5)
    together, alone = (Checkpoints(folder).load("last") for folder in (run, tmp_path))
    for kind, arrays in alone.state.items():
        for key, array in arrays.items():
            np.testing.assert_allclose(together.state[kind][key], array, atol=1e-5, err_msg=key)
    assert together.progress.val["loss"] == pytest.approx(alone.progress.val["loss"], abs=1e-5)
    assert together.progress.val["per_class"] == alone.progress.val["per_class"]
    assert summary_of(run)["processes"] == launched.world


def test_ranks_resume_without_sending_the_base_and_add_up_their_tokens(backend, launched, tmp_path):
    model, train = on_base(launched.folder / "base-0"), TrainConfig(steps=5, ema=0.9, log_every=1)
    trainer_for(backend, tmp_path, model, train=train).fit(blobs(48), batch_size=experiments.BATCH)
    np.testing.assert_allclose(losses(launched.folder / "based"), losses(tmp_path), atol=1e-5)
    first = launched.reports[0]["based"]
    assert [3, 16] in first["sent"]
    assert [16, 24] not in first["sent"]
    samples = sum(each["based"]["summary"]["samples_per_second"] for each in launched.reports)
    assert first["summary"]["tokens_per_second"] == pytest.approx(4 * samples / launched.world)


def test_plateau_callbacks_and_generators_go_on_alike_on_all_ranks(backend, launched, tmp_path):
    alone = experiments.extend_on_a_generator(backend, tmp_path, [4])
    assert alone == [0.01, 0.01, 0.005, 0.0025]
    assert [report["rates"] for report in launched.reports] == [alone] * launched.world
    np.testing.assert_allclose(losses(launched.folder / "extended"), losses(tmp_path), atol=1e-5)


def test_all_ranks_end_with_the_same_bits(launched):
    first, *others = (report["digests"] for report in launched.reports)
    assert others == [first] * (launched.world - 1)


def test_messages_of_any_length_reach_every_rank(launched):
    for report in launched.reports:
        assert report["gathered"] == ["花" * rank for rank in range(launched.world)]


def test_all_reduce_has_the_gradient_of_the_summed_losses(launched, mode):
    world = launched.world

    def each_loss(*arrays):
        ys = [x * weight for x, weight in zip(arrays[:world], arrays[world:], strict=True)]
        centre, peaks = np.vstack(ys).sum(0) / 6, sum(y.max() for y in ys)
        return [np.sin(y - centre).sum() + peaks for y in ys]

    arrays = [*map(experiments.inputs_of, range(world)), *[np.array([0.5, -2.0])] * world]
    expected = [
        finite_differences(lambda *a: sum(each_loss(*a)), arrays, place)
        for place in range(2 * world)
    ]
    for rank, report in enumerate(launched.reports):
        found = {name: np.float32(value) for name, value in report["all_reduce"][mode].items()}
        assert_matches(found["loss"], each_loss(*arrays)[rank])
        assert_matches(found["x"], expected[rank])
        assert_matches(found["kept"], expected[world + rank])
        assert_matches(found["weight"], sum(expected[world:]))


def test_each_validation_sample_counts_once(backend, launched):
    alone = experiments.evaluate_few(backend)
    for seven, one in (alone, *(report["few"] for report in launched.reports)):
        assert (seven["count"], seven["top1"], one["count"], one["top1"]) == (7, 4 / 7, 1, 1.0)
        assert seven["loss"] == pytest.approx(alone[0]["loss"])


def test_a_late_rank_and_the_scheduler_make_no_folder_of_their_own(launched):
    (run,) = (launched.folder / "runs").iterdir()
    assert len(records(run, "val")) == 1


def test_the_checkpoint_alone_gives_the_logged_validation(backend, launched):
    (run,) = (launched.folder / "runs").iterdir()
    model = experiments.normalising_model()
    model.load_state(Checkpoints(run).load("last").weights())
    found = trainer_for(backend, None, model).evaluate(blobs(9, seed=1), batch_size=9)
    logged = summary_of(run)["val"]
    assert (found["loss"], found["top1"]) == (pytest.approx(logged["loss"]), logged["top1"])
    # Four steps have taken the mean this far towards that of all ranks' images.
    brightness = 0.375 + 2.5 * (launched.world - 1)
    assert model.state()["0.running_mean"] == pytest.approx((1 - 0.9**4) * brightness, abs=0.02)


def test_an_overflow_on_one_rank_skips_the_step_on_all(launched):
    first, *others = (report["overflow"] for report in launched.reports)
    assert first[0] != first[1] == first[2] != first[3]
    assert others == [first] * (launched.world - 1)
    scales = [line["loss_scale"] for line in records(launched.folder / "overflow", "loss")]
    assert scales == [1024, 1024, 512, 512]


def test_the_ranks_wait_for_a_slow_rank_0_and_stop_with_it(launched):
    assert [report["stopped"] for report in launched.reports] == [3] * launched.world


def test_a_change_that_only_rank_0_would_make_is_refused(launched):
    assert "only rank 0 calls it" in launched.reports[0]["refusal"]
