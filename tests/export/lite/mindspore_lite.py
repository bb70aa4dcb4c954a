"""A stand-in for the part of MindSpore Lite that unitrain uses. Its .ms is ONNX that takes NHWC.

`LITE_RECORD` names a folder for copies of what the converter was given, and `LITE_FAULT` a way
to go wrong.
"""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import onnxruntime

FmkType = SimpleNamespace(ONNX="ONNX")
Format = SimpleNamespace(NHWC="NHWC")
ModelType = SimpleNamespace(MINDIR_LITE="MINDIR_LITE")
Context = SimpleNamespace

FAULT = os.environ.get("LITE_FAULT")


class Converter:
    def convert(self, fmk, model_file, output_file, config_file):
        shutil.copy(model_file, f"{output_file}.ms")
        if FAULT == "abort":
            print("[ERROR] unsupported op", flush=True)
            os.abort()
        if config_file:
            record = shutil.copytree(".", Path(os.environ["LITE_RECORD"]))
            (record / "libraries").write_text(os.environ["LD_LIBRARY_PATH"])


class Tensor:
    def __init__(self, shape=(), array=None):
        self.shape, self.array = shape, array

    def set_data_from_numpy(self, array):
        assert list(array.shape) == self.shape
        self.array = array

    def get_data_to_numpy(self):
        return self.array


class Model:
    def build_from_file(self, path, model_type, context):
        if FAULT == "load":
            raise RuntimeError("build_from_file failed!")
        self._session = onnxruntime.InferenceSession(Path(path).read_bytes())
        self._inputs = [Tensor()]

    def get_inputs(self):
        return self._inputs

    def resize(self, inputs, shapes):
        self._inputs = [Tensor(shape) for shape in shapes]

    def predict(self, inputs):
        print("noise on stdout")
        (logits,) = self._session.run(None, {"image": inputs[0].array.transpose(0, 3, 1, 2)})
        return [Tensor(array=logits * (1.01 if FAULT == "numbers" else 1))]
