"""Both real viewers, on loopback. MindInsight is installed once, into pytest's cache."""

import http.client
import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.toys import tiny_cnn
from unitrain.cli import main
from unitrain.data.images.thumbnails import picture_of
from unitrain.graph.frozen import FrozenModel
from unitrain.monitor.events.histogram import histogram_of
from unitrain.monitor.events.outline import outline
from unitrain.monitor.events.sink import RunInfo
from unitrain.monitor.events.stream import SINKS
from unitrain.ops.spec import Spec

SETTINGS = {
    "model.name": "tiny",
    "optimizer.name": "sgd",
    "optimizer.lr": 0.5,
    "train.epochs": 2,
    "data.batch_size": 8,
    "devices": 1,
    "train.sanity": True,
}
LOSSES = [[1, 1.0], [2, 2.0], [3, 30.0], [4, 40.0]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run of 400 histograms that was killed after step 5, and resumed after step 2."""
    run = tmp_path_factory.mktemp("runs") / "模型 (1),a=b" / "run"
    run.mkdir(parents=True)
    model = tiny_cnn().eval()
    inputs = {"image": Spec((2, 1, 4, 6), "float32")}
    graph = FrozenModel.trace(lambda image: {"y": model(image)}, inputs, model.variables()).graph
    histogram = histogram_of(np.arange(60, dtype=np.float32))
    measures = {f"{kind}/{n}": histogram for kind in ("weights", "gradients") for n in range(200)}
    measures["batch/image"] = picture_of(np.ones((1, 3, 4, 6)), None)
    for kind in (SINKS["tensorboard"], SINKS["mindinsight"]):
        for steps, factor in ((range(1, 6), 1), (range(3, 5), 10)):
            sink = kind(RunInfo(run, steps[0] - 1, SETTINGS, outline(graph)))
            for step in steps:
                sink.write(step, {"train/loss": float(step * factor), **measures})
        sink.conclude({"top1": 0.75})
    return run.parent


class Board:
    def __init__(self, workspace, capsys):
        self.workspace, self.capsys = workspace, capsys
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __call__(self, *words, code=0):
        common = f"board.workspace={self.workspace}", f"board.port={self.port}"
        found, output = main(["board", *words[:1], *common, *words[1:]]), self.capsys.readouterr()
        assert found == code, output.err
        return output.out + output.err

    def get(self, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as web:
            headers = {"Content-Type": "application/json"}
            web.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = web.getresponse()
            content = response.read()
        if response.status != 200:
            return None
        return json.loads(content) if "json" in response.getheader("Content-Type") else content

    def once_loaded(self, path, complete, body=None):
        deadline = time.monotonic() + 90
        while not ((answer := self.get(path, body)) and complete(answer)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.5)
        return answer

    def processes(self):
        (record,) = self.workspace.glob("*.json")
        # MindInsight starts helpers that end by themselves.
        recorded = {pid for pid, _ in json.loads(record.read_text())["processes"]}
        return [process for process in psutil.process_iter() if process.pid in recorded]

    def assert_on_loopback_and_stops(self):
        processes = self.processes()
        sockets = [each for process in processes for each in process.net_connections()]
        hosts = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1"}
        assert f"Stopped http://127.0.0.1:{self.port}/a/b/" in self("stop")
        assert all(not each.is_running() or each.status() == "zombie" for each in processes)
        assert "No viewer" in self("stop")


@pytest.fixture
def board(tmp_path, capsys):
    board = Board(tmp_path / "work space", capsys)
    yield board
    board("stop")


@pytest.mark.slow
def test_tensorboard_shows_a_resumed_run(board, runs):
    words = "start", f"board.dir={runs}", "board.prefix=a/b/", "board.reload=1"
    assert f"http://127.0.0.1:{board.port}/a/b/" in board(*words)
    plugins = "/a/b/data/plugin"
    last = f"{plugins}/scalars/scalars?run=run&tag=train/loss"
    points = board.once_loaded(last, lambda points: points[-1][2] == 40)
    assert [point[1:] for point in points] == LOSSES
    *_, (_, step, buckets) = board.get(f"{plugins}/histograms/histograms?run=run&tag=weights/0")
    assert (step, [count for *_, count in buckets]) == (4, [2] * 30)
    assert len(board.get(f"{plugins}/images/images?run=run&tag=batch/image")) == 4
    assert b'op: "conv2d"' in board.get(f"{plugins}/graphs/graph?run=run")
    query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 1}
    (trial,) = board.get(f"{plugins}/hparams/session_groups", query)["sessionGroups"]
    assert trial["hparams"] == SETTINGS
    running = board.processes()
    board(*words)
    assert "board stop" in board(*words[:2], code=2)
    assert board.processes() == running
    board.assert_on_loopback_and_stops()


@pytest.mark.slow
def test_mindinsight_is_set_up_and_shows_a_resumed_run(board, runs, request):
    env = os.environ.get("UNITRAIN_TEST_MINDINSIGHT") or request.config.cache.mkdir("env") / "mi"
    words = f"board.dir={runs}", "board.prefix=/a/b", "board.reload=1", f"board.env={env}"
    board("start", "board.viewer=mindinsight", *words)
    api, run = "/a/b/v1/mindinsight", "train_id=.%2Frun"
    last = f"{api}/datavisual/scalars?{run}&tag=train%2Floss%2Fscalar"
    board.once_loaded(f"{api}/datavisual/plugins?{run}", lambda found: found["plugins"]["scalar"])
    found = board.once_loaded(last, lambda found: found["scalars"][0]["values"][-1]["value"] == 40)
    assert [[point["step"], point["value"]] for point in found["scalars"][0]["values"]] == LOSSES
    tags = board.get(f"{api}/datavisual/plugins?{run}")["plugins"]
    assert len(tags["histogram"]) == 240
    found = board.get(f"{api}/datavisual/histograms?{run}&tag=gradients%2F199%2Fhistogram")
    assert sum(count for *_, count in found["histograms"][0]["buckets"]) == pytest.approx(60, abs=8)
    png = board.get(f"{api}/datavisual/image/single-image?{run}&tag=batch%2Fimage%2Fimage&step=2")
    assert Image.open(io.BytesIO(png)).size == (6, 4)
    nodes = board.get(f"{api}/datavisual/graphs/nodes?{run}&name=0")["nodes"]
    (convolution,) = [node for node in nodes if node["type"] == "conv2d"]
    assert convolution["input"]["input_image"]["shape"] == [[-1, 1, 4, 6]]
    assert set(convolution["input"]) == {"input_image", "0/weight"}
    # The query of its page, which fails with a marshmallow that is too new.
    query = {"lineage_type": {"in": ["model"]}}
    found = board.once_loaded(f"{api}/lineagemgr/lineages", lambda found: found["count"], query)
    lineage = found["object"][0]["model_lineage"]
    assert (lineage["learning_rate"], lineage["metric"]) == (0.5, {"top1": 0.75})
    assert lineage["user_defined"]["train.sanity"] == "True"
    board.assert_on_loopback_and_stops()


def test_a_port_in_use_is_refused_and_its_owner_left_alone(board, runs):
    with socket.create_server(("127.0.0.1", board.port)):
        assert "Choose another with board.port" in board("start", f"board.dir={runs}", code=2)
        assert "No viewer" in board("stop")


def test_stop_spares_a_process_that_has_inherited_the_id(board):
    board.workspace.mkdir()
    record = board.workspace / f"{socket.gethostname()}-{board.port}.json"
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        earlier = psutil.Process(other.pid).create_time() - 60
        record.write_text(json.dumps({"address": "", "processes": [[other.pid, earlier]]}))
        assert "No viewer" in board("stop")
        other.communicate(b"\n")
    assert other.returncode == 0


def test_a_viewer_that_fails_is_quoted(board, runs, tmp_path):
    program = tmp_path / "env" / "bin" / "mindinsight"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho no gunicorn\nexit 1\n")
    program.chmod(0o755)
    words = "board.viewer=mindinsight", f"board.dir={runs}", f"board.env={tmp_path / 'env'}"
    assert "did not start:\n  no gunicorn" in board("start", *words, code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["board.dir=nowhere"], "no folder"),
        (["board.prefix=../x"], "board.prefix"),
        (["board.reload=0"], "1 to 300"),
        (["board.viewer=mindinsight", "board.dir=."], "a space or a quote"),
        (["board.viewer=mindinsight", "board.dir=.", "board.env=."], "no bin/mindinsight"),
    ],
)
def test_bad_settings_are_refused(board, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").touch()
    assert message in board("start", *words, code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
