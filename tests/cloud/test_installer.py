"""What a job installs, with the real pip and made-up wheels. No index is used."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.cloud.images import Image
from unitrain.cloud import installer

PROGRAM = """
import json, pathlib, runpy, sys
install = runpy.run_path(sys.argv[1])["install"]
print(install(json.loads(sys.argv[2]), pathlib.Path("cache").absolute()))
"""
FRAMEWORK = {"module": "frame", "wheels": ["frame", "frame-xpu"], "packages": []}


def files_of(name, version, *requires, module=None):
    information = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{module or name}/__init__.py": "",
        f"{information}/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{information}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{information}/RECORD": "".join(f"{name},,\n" for name in files)}


def publish(name, version, *requires):
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files_of(name, version, *requires).items():
            wheel.writestr(file, text)


def image_with(*names):
    image = Image("image", *names)
    files = files_of("frame-xpu", "3.2.2+p800", "proto<5", module="frame")
    files |= files_of("numpy", "1.26.4") | files_of("old", "1") | files_of("unitrain", "1")
    for file, text in files.items():
        (image.packages / file).parent.mkdir(exist_ok=True)
        (image.packages / file).write_text(text)
    for folder in ("wheels", "cache"):
        Path(folder).mkdir()
    return image


def start(image, *packages, theirs=None, framework=FRAMEWORK):
    Path("theirs.txt").write_text(theirs or "")
    needs = {"packages": packages, "frameworks": [framework], "file": theirs and "theirs.txt"}
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"}
    command = [image.python, "-c", PROGRAM, installer.__file__, json.dumps(needs)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=variables, text=True, **pipes)


def finish(process, code=0):
    out, err = process.communicate()
    assert process.returncode == code, err
    assert "Traceback" not in err
    return out.strip(), err


def test_one_of_several_processes_installs_what_fits_the_image_and_leaves_it_untouched():
    image = image_with("pip", "packaging")
    publish("numpy", "2.3")
    publish("vision", "5", "numpy>=2")
    publish("vision", "4", "numpy", "proto")
    for name, version in (("proto", "4"), ("proto", "5"), ("old", "2")):
        publish(name, version)
    before = image.files()
    processes = [start(image, "vision", "old>=2", "numpy>=1.26") for _ in range(3)]
    folders, logs = zip(*map(finish, processes), strict=True)
    (folder,) = set(folders)
    added = sorted(path.stem for path in Path(folder).glob("*.dist-info"))
    assert added == ["old-2", "proto-4", "vision-4"]
    assert sum("Installing in" in log for log in logs) == 1
    assert image.files() == before


BUILD_BACKEND = """
import shutil
def build_wheel(folder, *settings):
    shutil.copy("../wheels/mine-1-py3-none-any.whl", folder)
    return "mine-1-py3-none-any.whl"
"""


def test_a_package_that_comes_as_source_is_built():
    image = image_with("pip")
    publish("mine", "1")
    Path("source").mkdir()
    Path("source/backend.py").write_text(BUILD_BACKEND)
    Path("source/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    folder, _ = finish(start(image, theirs="./source"))
    assert Path(folder, "mine").is_dir()


def test_an_image_that_has_everything_needs_neither_network_nor_pip():
    image = image_with("packaging")
    assert finish(start(image, "old>=1", "other; sys_platform == 'win32'")) == ("None", "")
    assert "has no pip to install old>=2" in finish(start(image, "old>=2"), code=2)[1]
    absent = {**FRAMEWORK, "module": "absent"}
    assert "Give job.python" in finish(start(image, framework=absent), code=2)[1]


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("numpy>=2", "beside the image's numpy 1.26.4, frame-xpu 3.2.2+p800"),
        ("frame", "bring a frame that would hide the image's"),
    ],
)
def test_a_requirement_that_would_replace_the_framework_or_numpy_is_refused(theirs, message):
    image = image_with("pip")
    publish("numpy", "2.3")
    publish("frame", "3.3")
    assert message in finish(start(image, theirs=theirs), code=2)[1]
    assert not list(Path("cache").glob("*/complete"))
