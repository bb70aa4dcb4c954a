"""`converter_lite`'s command line, on top of whichever `mindspore_lite` this Python imports.

The suite runs it on the stand-in beside it. A copy elsewhere, with a first line that names a
Python with the real wheel, drives the real converter; the wheel has no such program of its own.
"""

import argparse

import mindspore_lite as lite

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--fmk", "--modelFile", "--outputFile"):
    parser.add_argument(flag, required=True)
parser.add_argument("--inputDataFormat", default="NHWC")
parser.add_argument("--configFile", default="")
flags = parser.parse_args()

converter = lite.Converter()
converter.save_type = lite.ModelType.MINDIR_LITE
converter.input_format = getattr(lite.Format, flags.inputDataFormat)
converter.convert(
    getattr(lite.FmkType, flags.fmk),
    flags.modelFile,
    flags.outputFile,
    config_file=flags.configFile,
)
