"""The result of a comparison: as an object, a table for the terminal, and JSON."""

from __future__ import annotations

import dataclasses
import math
import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unitrain.files import write_json
from unitrain.parity.judge import Finding
from unitrain.parity.readings import Observation

FORMAT = 1
_LISTED = 5
_WIDTH = 100

_CHECKS = {
    ("nodes", "forward"): "each node: output",
    ("nodes", "buffer"): "each node: buffers",
    ("nodes", "gradient"): "each node: gradients",
    ("nodes", "update"): "each node: update",
    ("nodes", "evaluation"): "each node: evaluation",
}
_STAGES = {
    "step 1": "whole step: train",
    "evaluation": "whole step: evaluate",
    "step 2": "whole step: train again",
    "curve": "loss curve",
}


@dataclass(frozen=True, repr=False)
class Report:
    """True if the sides agree, so `assert report, str(report)` fails with the table."""

    a: str
    b: str
    about: dict[str, Any]
    findings: list[Finding]
    """Every tensor that was compared, in the order in which a fault spreads."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    """The losses of "a" and of "b"."""
    wrong: str | None = None
    """"a" or "b", if the first differing node's definition shows which of them is wrong."""

    @classmethod
    def of(
        cls,
        a: Observation,
        b: Observation,
        about: dict[str, Any],
        findings: list[Finding],
        wrong: str | None,
    ) -> Report:
        curves = {
            key: [
                math.nan if reading.sketch.pattern else reading.sketch.values.item()
                for place, reading in side.readings.items()
                if place.stage == "curve"
            ]
            for key, side in (("a", a), ("b", b))
        }
        about = about | {"versions": {"a": a.versions, "b": b.versions}}
        return cls(a.side, b.side, about, findings, curves, wrong)

    @property
    def differences(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.differs]

    @property
    def first(self) -> Finding | None:
        return next(iter(self.differences), None)

    @property
    def agree(self) -> bool:
        return self.first is None

    def __bool__(self) -> bool:
        return self.agree

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page if the name ends in .html, and else JSON."""
        # The page builds on this module.
        from unitrain.parity.page import write_report_page

        if Path(path).suffix.lower() in (".html", ".htm"):
            write_report_page(self, Path(path))
        else:
            write_json(Path(path), self.to_json())

    def to_json(self) -> dict[str, Any]:
        """JSON has no infinity, so a number that is not finite is null."""

        def row(finding: Finding) -> dict[str, Any]:
            fields = {key: _finite(value) for key, value in dataclasses.asdict(finding).items()}
            return fields | {"differs": finding.differs}

        return {
            "format": FORMAT,
            "agree": self.agree,
            "a": self.a,
            "b": self.b,
            "first": self.first and row(self.first),
            "wrong": self.wrong,
            "about": self.about,
            "curves": {key: list(map(_finite, curve)) for key, curve in self.curves.items()},
            "findings": list(map(row, self.findings)),
        }

    def __repr__(self) -> str:
        rows = [CHECK_COLUMNS, *check_rows(self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        cells = [f"{{:<{widths[0]}}}", *(f"{{:>{width}}}" for width in widths[1:-1]), "{}"]
        table = ["  ".join(map(str.format, cells, row)).rstrip() for row in rows]
        lines = [f"a: {self.a}    b: {self.b}", subject(self), "", *table, "", headline(self)]
        lines += [f"  {label:<8}{value}" for label, value in facts(self)]
        for sentence in remarks(self):
            lines += textwrap.wrap(sentence, _WIDTH)
        return "\n".join(lines)


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


CHECK_COLUMNS = ["check", "tensors", "differ", "relative error", "its limit", "worst at"]


def check_rows(report: Report) -> list[list[str]]:
    """The worst finding of a check is the one that is nearest to its limit, or farthest past."""
    groups: dict[str, list[Finding]] = {name: [] for name in (*_CHECKS.values(), *_STAGES.values())}
    for finding in report.findings:
        groups[check_of(finding)].append(finding)
    rows = []
    for check, findings in groups.items():
        if findings:
            worst = max(findings, key=lambda finding: finding.excess)
            counts = len(findings), sum(finding.differs for finding in findings)
            at = name_of(worst) if worst.error else ""
            rows.append([check, *map(str, counts), share(worst.error), share(worst.limit), at])
    return rows


def check_of(finding: Finding) -> str:
    return _CHECKS.get((finding.stage, finding.phase)) or _STAGES[finding.stage]


def name_of(finding: Finding) -> str:
    if finding.stage == "curve":
        return f"step {finding.depth}"
    if finding.stage == "nodes":
        return f"{finding.module} ({finding.op})" if finding.module else finding.op
    return f"{finding.tensor} ({finding.phase})" if finding.op else finding.tensor


def share(value: float) -> str:
    return "not finite" if math.isinf(value) else f"{value:.1e}" if value else "0"


def subject(report: Report) -> str:
    about = report.about
    inputs = [f"{name} {'x'.join(map(str, shape))}" for name, shape in about["inputs"].items()]
    training = [f"{about['optimizer']} at {about['lr']:g}"] if "lr" in about else []
    return ", ".join([about["model"], *inputs, *training, f"seed {about['seed']}"])


def headline(report: Report) -> str:
    if report.agree:
        count = len(report.findings)
        return f"The sides agree: {count:,} tensor{'s' * (count != 1)} compared, none differs."
    return "The sides differ, first here:"


def facts(report: Report) -> list[tuple[str, str]]:
    first = report.first
    if first is None:
        return []
    error = f"{share(first.error)} of its size, where noise allows {share(first.limit)}"
    if math.isinf(first.error):
        error = "NaNs or infinities that the other side does not have, or another shape"
    when = first.stage if first.stage != "curve" else f"step {first.depth}"
    listed = {
        "module": first.module or (first.op and "(outside the model's layers)"),
        "op": first.op,
        "source": first.source,
        "phase": first.phase if when in ("nodes", first.phase) else f"{first.phase}, in {when}",
        "tensor": first.tensor,
        "error": error,
    }
    return [(label, value) for label, value in listed.items() if value]


def remarks(report: Report) -> list[str]:
    first = report.first
    if first is None:
        return []
    if not report.curves["a"]:
        return ["An export shows only its outputs. Is it of these very weights, and not quantised?"]
    if first.stage != "nodes":
        return [
            "Each node is right on its own, so the fault lies in how the step is compiled or its "
            "state is kept. To see which side has it, compare each with its own eager mode."
        ]
    sentences = ["The node had the same operands on both sides, so the error is its own."]
    if report.wrong:
        right, wrong = (report.b, report.a) if report.wrong == "a" else (report.a, report.b)
        sentences.append(f"{wrong} is wrong: the op's definition, in float64, agrees with {right}.")
    own = [finding for finding in report.differences if finding.stage == "nodes"]
    # Training and evaluation have a graph each, so one call in the model is a node in both.
    trained = len({x.depth for x in own if x.phase != "evaluation"})
    evaluated = len({x.depth for x in own if x.phase == "evaluation"})
    ops = list(dict.fromkeys(finding.op for finding in own))
    if max(trained, evaluated, len(ops)) > 1:
        listed = ", ".join(ops[:_LISTED]) + ", ..." * (len(ops) > _LISTED)
        counts = f"{trained} in training and {evaluated} in evaluation"
        sentences.append(f"Nodes that differ: {counts} ({listed}).")
    return sentences
