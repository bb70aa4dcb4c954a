"""Time and peak memory of reading text data. Each case runs in a process of its own.

python benchmarks/text_data.py DATA

DATA holds banking77/train.csv, instructions/train.json and wikitext2/test.txt, which are repeated.
"""

import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from unitrain.data.config import DataConfig, DataName
from unitrain.data.text import TOKENIZER_FILES, Tokenizer, load_text_data

ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def measure(kind: DataName, file: Path) -> None:
    model = ENCODER if kind == "text" else DECODER
    folder = snapshot_download(model, allow_patterns=[*TOKENIZER_FILES, "config.json"])
    start = time.process_time()
    data = load_text_data(DataConfig(kind, file), Tokenizer.from_folder(folder), seed=0)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    size = f"{file.stat().st_size / 1e6:.0f} MB, {len(data.train) + len(data.val)} samples"
    print(f"{kind}: {size}, {seconds:.2f} CPU-seconds, peak {peak / 1e6:.0f} MB", flush=True)


def main(data: Path, scratch: Path) -> None:
    os.environ.update(UNITRAIN_CACHE=str(scratch / "cache"), RAYON_NUM_THREADS="1")
    header, _, rows = (data / "banking77/train.csv").read_bytes().partition(b"\n")
    (scratch / "texts.csv").write_bytes(header + b"\n" + rows * 10)
    chats = json.loads((data / "instructions/train.json").read_bytes())
    (scratch / "chats.json").write_text(json.dumps(chats * 40))
    for copies in (8, 32):
        with (scratch / f"{copies}.txt").open("wb") as file:
            file.writelines([(data / "wikitext2/test.txt").read_bytes()] * copies)
    # The last reading finds the corpus in the cache.
    corpora = [("corpus", name) for name in ("8.txt", "32.txt", "32.txt")]
    for kind, name in [("text", "texts.csv"), ("chat", "chats.json"), *corpora]:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=measure, args=(kind, scratch / name))
        process.start()
        process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
