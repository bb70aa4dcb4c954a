"""Does `compare` raise a false alarm? Every shipped model, over several seeds, on both backends.

    python -m benchmarks.compare_seeds [MODEL ...] [--seeds 10] [--size 32] [--voc FOLDER]

The two sides keep their processes, so that each program is compiled once. The last columns show
how near any tensor came to its limit: an alarm is a share above 1.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from unitrain.backend import Device
from unitrain.cli.assembly import assemble
from unitrain.config.loading import load_config
from unitrain.models import catalog
from unitrain.parity import Report
from unitrain.parity.comparison import report_on
from unitrain.parity.observe import observe_everything
from unitrain.parity.recording import Recording, write_plan
from unitrain.parity.report import check_of, name_of
from unitrain.parity.sides import Live
from unitrain.utils.processes import FreshProcess

MODELS = sorted(catalog.MODELS)


def compared(words: list[str], path: Path, one: FreshProcess, other: FreshProcess) -> Report:
    loaded = load_config(words)
    parts, config = assemble(loaded), loaded.config
    with Recording(path, "w") as recording:
        subject = parts.model, parts.optimizer, parts.task, parts.train
        write_plan(recording, *subject, config.seed, config.compare)
    a, b = Live("mindspore", Device()), Live("paddle", Device())
    leading = one.call(observe_everything, a, path, True)
    return report_on(path, leading, other.call(observe_everything, b, path, False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--voc", type=Path, help="data for the detectors, which get twice the size")
    arguments = parser.parse_args()
    if not arguments.voc and any(model.startswith("yolo") for model in arguments.models):
        parser.error("the detectors need --voc")
    alarms = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        FreshProcess() as one,
        FreshProcess() as other,
    ):
        for model, seed in itertools.product(arguments.models, range(arguments.seeds)):
            optimizer = "adamw" if model.startswith("vit") else "nesterov"
            words = [f"model={model}", f"optimizer={optimizer}", f"data.size={arguments.size}"]
            if model.startswith("yolo"):
                words += ["data=voc", f"data.root={arguments.voc}", "data.limit=32"]
                words += [f"data.size={2 * arguments.size}"]
            report = compared([*words, f"seed={seed}"], Path(folder, "run.zip"), one, other)
            alarms += not report.agree
            worst = max(report.findings, key=lambda finding: finding.excess)
            print(
                f"{model:<20}seed {seed:<3}{'agree' if report else 'DIFFER':<8}"
                f"{len(report.findings):>6} tensors  {worst.excess:.2f}  "
                f"{check_of(worst)}, {name_of(worst)}",
                *([] if report else [f"\n{report}"]),
                flush=True,
            )
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
