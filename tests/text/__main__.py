"""Checks on published models, which take too long for a tier.

python -m tests.text losses FOLDER    # two published losses, on both backends
python -m tests.text lora FOLDER      # a LoRA run beside transformers with peft

FOLDER keeps the runs, so a check that was stopped goes on. UNITRAIN_TEST_DATA names the data.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.text import references
from tests.toys import losses, summary_of

BACKENDS = ("paddle", "mindspore")
# From transformers in float32, on the first 8 rows of 512 tokens of WikiText-2's raw test split.
LOSSES = {"HuggingFaceTB/SmolLM2-135M": 3.03757, "openai-community/gpt2": 3.59282}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def unitrain(*words):
    subprocess.run([sys.executable, "-m", "unitrain", *map(str, words)], check=True)


def within(what, ours, theirs, bound=1e-3):
    difference = np.abs(np.subtract(ours, theirs)).max()
    print(
        f"{'ok' if difference <= bound else 'FAILED'}: {what} within {difference:.1e}", flush=True
    )
    return difference <= bound


def check_losses(data, folder):
    corpus = "data=corpus", f"data.root={data / 'wikitext2/test.txt'}", "data.val_fraction=1"
    rows, output = ("data.max_length=512", "data.limit=8"), folder / "val.json"
    for model, expected in LOSSES.items():
        for backend in BACKENDS:
            words = f"model.pretrained={model}", f"backend={backend}", f"output={output}"
            unitrain("eval", *words, *corpus, *rows)
            loss = json.loads(output.read_text())["loss"]
            yield within(f"{model} on {backend}, {loss:.5f},", loss, expected)


def check_lora(data, folder):
    start, one, moved = folder / "start", folder / "one", folder / "moved"
    if not start.exists():
        base = references.language_model(CHAT_MODEL)
        references.save_adapters(start, base, r=8, lora_alpha=16, target_modules="all-linear")
    words = f"model.pretrained={start}", "data=chat", f"data.root={data / 'instructions'}"
    words = *words, "data.limit=64", "train.epochs=1", "train.log_every=1"
    made, theirs = references.assembled(*words), references.with_adapters(start, is_trainable=True)
    before = references.validation_loss(theirs, made)
    expected = references.training_losses(theirs, made, 10)
    del theirs

    unitrain(*words, "backend=paddle", f"out={one}")
    yield within("ten losses on paddle and in peft", losses(one)[:10], expected)
    unitrain(*words, "backend=mindspore", "train.stop_after=10", f"out={moved}")
    yield within("ten losses on mindspore and in peft", losses(moved)[:10], expected)
    unitrain(*words, "backend=paddle", "devices=2", "train.stop_after=14", f"out={moved}")
    yield within("mindspore, then two processes of paddle,", losses(moved), losses(one)[:14])

    after = summary_of(one)["val"]["loss"]
    size = max(file.stat().st_size for file in one.glob("checkpoints/*")) / 1e6
    print(
        f"The validation loss went from {before:.4f} to {after:.4f}. A checkpoint: {size:.1f} MB."
    )
    yield after < before and size < 50
    for name, load in (("hf", references.language_model), ("peft", references.with_adapters)):
        unitrain("export", f"run={one}", f"export.format={name}")
        loss = references.validation_loss(load(one / f"model_{name}"), made)
        yield within(f"the validation loss of the {name} export", loss, after)


if __name__ == "__main__":
    check, folder = {"losses": check_losses, "lora": check_lora}[sys.argv[1]], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    results = list(check(Path(os.environ["UNITRAIN_TEST_DATA"]), folder.absolute()))
    sys.exit(not all(results))
