"""Run as `python -m benchmarks.generate` on an idle machine. It prints a Markdown table."""

import argparse
import sys

from benchmarks.generate import contender
from benchmarks.turns import Contender, print_header, print_row, race

MUST_AGREE = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--backends", nargs="+", default=["mindspore", "paddle"])
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2.0, help="the least length of a turn")
    options = parser.parse_args()
    contenders = {
        name: Contender(contender.__name__, [options.model, str(options.tokens), name])
        for name in ("transformers", *options.backends)
    }
    results = race(contenders, options.rounds, options.seconds)
    theirs = results["transformers"]
    print_header(
        *("Contender", "Tokens/s", "Over transformers", "ms a token, by quarter of the text"),
        *("Equal tokens", "Start, s", "Peak, MB"),
    )
    fewest = options.tokens
    for name, result in results.items():
        pairs = zip(result.greeting["tokens"], theirs.greeting["tokens"], strict=True)
        equal = next((i for i, (a, b) in enumerate(pairs) if a != b), options.tokens)
        fewest = min(fewest, equal)
        print_row(
            name,
            f"{result.rate:.1f}",
            "" if result is theirs else result.over(theirs),
            ", ".join(f"{1000 * seconds:.0f}" for seconds in result.greeting["quarters"]),
            "" if result is theirs else f"{equal} of {options.tokens}",
            f"{result.greeting['start']:.0f}",
            f"{result.peak_megabytes:.0f}",
        )
    if fewest < min(MUST_AGREE, options.tokens):
        sys.exit(f"Only the first {fewest} tokens are those of transformers.")


if __name__ == "__main__":
    main()
