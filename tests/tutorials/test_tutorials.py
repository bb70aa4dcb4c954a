"""The tutorials and the README, followed as a reader would follow them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.text.tiny import save_tiny
from tests.toys import losses

ROOT = Path(__file__).parents[2]
TUTORIALS = ROOT / "docs/tutorials"
ENGLISH = sorted(page for page in TUTORIALS.glob("*.md") if page.suffixes == [".md"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder_with_the_environment_active(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks_of(page):
    """Return each code block's language and text, and the file that the line before it names."""
    pattern = r"(?ms)(?:`([\w.]+)`[:：]\n\n)?^```(\w*)\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"))


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout.splitlines()


def beginning(line):
    """The first three words. Figures differ between CPUs, and so does what follows from them."""
    return " ".join(re.findall("[A-Za-z]{2,}", line)[:3])


def follow(name, **shorter):
    """Save the page's files, run its commands in one shell, and look for the output that it shows.

    `shorter` gives other values to settings that the commands have, to save time.
    """
    script, shown = "", []
    for file, language, text in blocks_of(TUTORIALS / f"{name}.md"):
        if language == "bash":
            script += text
        elif language == "text":
            shown += text.splitlines()
        elif language != "json":
            Path(file).write_text(text)
    for key, value in shorter.items():
        script, count = re.subn(rf"\b{key}=\d+", f"{key}={value}", script)
        assert count == 1
    printed = run("bash", "-eu", "-c", script)
    print(*printed, sep="\n")
    assert set(map(beginning, shown)) - set(map(beginning, printed)) == set()
    return printed


@pytest.mark.parametrize("page", [ROOT / "README.md", *ENGLISH], ids=lambda page: page.name)
def test_the_chinese_page_has_the_same_code(page):
    assert blocks_of(page)
    assert blocks_of(page.with_suffix(".zh.md")) == blocks_of(page)


def test_ci_runs_the_readmes_test_command():
    (command,) = (text for *_, text in blocks_of(ROOT / "README.md") if "pytest" in text)
    assert f"\n{command}" in (ROOT / ".ci/run").read_text()


@pytest.mark.slow
def test_the_readmes_pytorch_model_learns():
    (code,) = (text for _, language, text in blocks_of(ROOT / "README.md") if language == "python")
    *_, top1 = re.findall(r"top1 ([\d.]+)", "\n".join(run("python", "-c", code)))
    assert float(top1) > 0.7


@pytest.mark.slow
def test_photos_become_a_program_that_gives_predicts_answer():
    """One epoch stands in for three."""
    printed = follow("photos", epochs=1)
    (line,) = (line for line in printed if line.startswith('{"file": "new/sneaker/9.jpg"'))
    (top,), (label, score) = json.loads(line)["top"], printed[-1].split()
    assert (label, float(score)) == (top["label"], pytest.approx(top["score"], abs=1e-4))


@pytest.mark.slow
def test_a_pytorch_model_is_accepted_with_the_cpu_as_the_card():
    """One seed stands in for three."""
    assert "Verdict: pass" in follow("ascend", seeds=1)
    assert json.loads(Path("compare.json").read_text())["agree"]


@pytest.mark.slow
def test_a_lora_fine_tune_learns_and_gives_adapters():
    """A tiny random model stands in for the hub's: a folder of that name is taken before an id."""
    save_tiny("HuggingFaceTB/SmolLM2-135M-Instruct", "llama")
    follow("lora")
    first, *_, last = losses(Path("runs/orders"))
    assert last < first - 0.1
    assert json.loads(Path("adapters/adapter_config.json").read_text())["r"] == 8
