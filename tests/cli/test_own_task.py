"""A task that is defined outside the package gets every command."""

import ast
import json
import re
import shutil
import sys
import typing
from pathlib import Path

import onnxruntime
import pytest

import unitrain
from tests.toys import summary_of
from unitrain.data.config import DataName
from unitrain.models.catalog import MODELS
from unitrain.monitor.report import predictions
from unitrain.tasks import Task, register_task, registry

pytestmark = pytest.mark.only_on("paddle")

DATA = "data._target_=polarity.words"
TRAIN = [DATA, "model._target_=polarity.model", "optimizer=adam", "optimizer.lr=0.1"]
TRAIN += ["data.batch_size=16", "train.epochs=3", "out=run"]


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Give a function that makes this process like one that never imported the task."""

    def forget():
        sys.modules.pop("polarity", None)
        registry._registered.pop("polarity", None)

    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(Path(__file__).with_name("polarity.py"), "polarity.py")
    yield forget
    forget()


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_registered_task_gets_every_command(cli, backend_name, forget, monkeypatch):
    backend = f"backend={backend_name}"
    cli(*TRAIN, backend, "task._target_=polarity.Polarity", "task.names=[A,B]")
    val = summary_of(Path("run"))["val"]
    assert val["accuracy"] == 1
    assert "Read 44 of 44 words." in Path("run/report.html").read_text()

    forget()
    Path("words.txt").write_text("aaaba\nab\nbbbab\n")
    assert "task._target_=" in cli("predict", "run=run", backend, "input=words.txt", code=2).err
    assert "polarity" not in sys.modules

    # What installing a package with this entry point leaves behind.
    installed = Path("polarity-1.dist-info")
    installed.mkdir()
    (installed / "METADATA").write_text("Name: polarity\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[unitrain.tasks]\npolarity = polarity:Polarity\n")
    monkeypatch.syspath_prepend(Path.cwd())
    assert "validation" in cli("export", "run=run", DATA, "output=model.onnx").out
    for source in ("run=run", "artifact=model.onnx"):
        forget()
        cli("eval", source, backend, DATA, "output=val.json")
        assert json.loads(Path("val.json").read_text()) == pytest.approx(val, rel=1e-4)
        result = cli("predict", source, backend, "input=words.txt", code=2)
        assert lines_of(result.out) == [
            {"file": "words.txt", "line": 1, "word": "aaaba", "mostly": "A"},
            {"file": "words.txt", "line": 2, "error": "it has another length"},
            {"file": "words.txt", "line": 3, "word": "bbbab", "mostly": "B"},
        ]
        assert "1 of 3 words have no result. The first is words.txt, line 2" in result.err
    for word, message in [("top_k=2", "does not apply"), ("pictures=drawn", "for detectors")]:
        assert message in cli("predict", source, "input=words.txt", word, code=2).err


def test_a_task_with_no_hooks_predicts_for_json_lines(cli, backend_name, monkeypatch):
    task, passes = "task._target_=polarity.Plain", []
    monkeypatch.setattr(predictions, "_best_model", passes.append)
    cli(*TRAIN, f"backend={backend_name}", task)
    assert Path("run/report.html").exists()
    assert not passes, "the report needs no predictions from it"
    cli("export", "run=run", "output=model.onnx")
    letters = [0, 1, 1, 0, 1]
    bad = ["{", "[1]", '{"x": 1}', '{"letters": "abbab"}', '{"letters": [[0], 1]}']
    Path("in.jsonl").write_text("\n".join([json.dumps({"letters": letters}), "", *bad]))
    result = cli("predict", "artifact=model.onnx", task, "input=in.jsonl", code=2)
    good, *errors = lines_of(result.out)
    ((lean,),) = onnxruntime.InferenceSession("model.onnx").run(None, {"letters": [letters]})
    assert good == {"file": "in.jsonl", "line": 1, "lean": pytest.approx(lean)}
    assert [line["line"] for line in errors if "letters" in line["error"]] == [3, 4, 5, 6, 7]
    Path("in.jsonl").write_text("\n")
    assert "no inputs" in cli("predict", "artifact=model.onnx", task, "input=in.jsonl", code=2).err


def test_a_name_belongs_to_one_task():
    with pytest.raises(unitrain.UnitrainError, match="classification"):
        register_task("classification")(type("Other", (Task,), {}))


def test_a_description_that_its_task_cannot_read_is_refused():
    with pytest.raises(unitrain.UnitrainError, match="cannot be restored"):
        registry.stored_task({"name": "detection"})


def test_all_shipped_models_and_data_have_a_task():
    assert {each.task for each in MODELS.values()} | {"multi_label"} == {
        task.registered_name for task in registry.SHIPPED if not task.text_model_kind
    }
    kinds = {kind for task in registry.SHIPPED for kind in task.data_kinds}
    assert kinds == set(typing.get_args(DataName))


def test_only_its_own_folder_names_a_tasks_class():
    root = Path(unitrain.__file__).parent
    folders = [init.parent for init in root.glob("tasks/*/__init__.py")]
    allowed = {root / "__init__.py", root / "tasks/__init__.py", root / "tasks/registry.py"}
    found = []
    for folder in folders:
        nodes = ast.parse((folder / "task.py").read_text()).body
        names = "|".join(node.name for node in nodes if isinstance(node, ast.ClassDef))
        for file in set(root.rglob("*.py")) - allowed - set(folder.rglob("*.py")):
            text = file.read_text("utf-8")
            if file.parent in folders:
                # One task's messages may point the user to another.
                text = re.sub(r'(?s)""".*?"""|"[^"\n]*"', "", text)
            if re.search(rf"\b({names})\b", text):
                found.append(f"{file.relative_to(root)} names {names}")
    assert len(folders) >= 3
    assert not found
