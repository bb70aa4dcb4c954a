"""The result of a comparison: as an object, a table for the terminal, JSON and a page."""

from __future__ import annotations

import dataclasses
import math
import os
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unitrain.parity.judge import Finding
from unitrain.parity.readings import Observation
from unitrain.utils import html
from unitrain.utils.charts import COLOURS, Series, line_chart
from unitrain.utils.files import write_json
from unitrain.utils.html import Html, tag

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
class ComparisonReport:
    """What `compare` found.

    True if the sides agree, so `assert report, str(report)` fails with the table.
    """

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
    ) -> ComparisonReport:
        """Make the report from what two sides computed, and the findings about it."""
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
        """The findings that are above their limits."""
        return [finding for finding in self.findings if finding.differs]

    @property
    def first(self) -> Finding | None:
        """The first difference, which is where to look for the cause. None if there is none."""
        return next(iter(self.differences), None)

    @property
    def agree(self) -> bool:
        """Whether every tensor is within its limit."""
        return self.first is None

    def __bool__(self) -> bool:
        return self.agree

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page if the name ends in .html, and else JSON."""

        if Path(path).suffix.lower() in (".html", ".htm"):
            _write_page(self, Path(path))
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


def check_rows(report: ComparisonReport) -> list[list[str]]:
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


def subject(report: ComparisonReport) -> str:
    about = report.about
    inputs = [f"{name} {'x'.join(map(str, shape))}" for name, shape in about["inputs"].items()]
    training = [f"{about['optimizer']} at {about['lr']:g}"] if "lr" in about else []
    return ", ".join([about["model"], *inputs, *training, f"seed {about['seed']}"])


def headline(report: ComparisonReport) -> str:
    if report.agree:
        count = len(report.findings)
        return f"The sides agree: {count:,} tensor{'s' * (count != 1)} compared, none differs."
    return "The sides differ, first here:"


def facts(report: ComparisonReport) -> list[tuple[str, str]]:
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


def remarks(report: ComparisonReport) -> list[str]:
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


_BLUE, _ORANGE, _, _, _RED, _GREY = COLOURS
_SIZE = 540, 260
_MOST_ROWS = 200
# Exact agreement has no place on a log axis, so it is drawn here.
_BOTTOM = 1e-9


def _write_page(report: ComparisonReport, path: Path) -> None:
    verdict = tag("h2", headline(report), class_="good" if report.agree else "bad")
    checks = [
        [tag("span", cell, class_="bad" if row[2] != "0" else None) for cell in row]
        for row in check_rows(report)
    ]
    html.write_page(
        path,
        f"{report.a} against {report.b}",
        html.note(subject(report)),
        verdict,
        html.table([], [(label, tag("b", value)) for label, value in facts(report)]),
        *(tag("p", sentence) for sentence in remarks(report)),
        html.section("Checks", html.table(CHECK_COLUMNS, checks)),
        *([_depth_section(report), _curve_section(report)] if report.curves["a"] else []),
        *([] if report.agree else [html.section("All that differs", *_rows(report.differences))]),
        html.section(
            "Nearest to their limits",
            *_rows(sorted(_passed(report), key=lambda finding: -finding.excess)[:10]),
        ),
        *(
            html.note(f"Side {side}: ", ", ".join(f"{name} {v}" for name, v in versions.items()))
            for side, versions in report.about["versions"].items()
        ),
    )


def _passed(report: ComparisonReport) -> list[Finding]:
    return [finding for finding in report.findings if not finding.differs]


def _depth_section(report: ComparisonReport) -> Html:
    def chart(title: str, stage: str, *phases: str) -> Html:
        worst: dict[int, Finding] = {}
        found = [x for x in report.findings if x.stage == stage and x.phase in phases]
        for finding in sorted(found, key=lambda finding: (finding.depth, finding.excess)):
            worst[finding.depth] = finding

        def points(of: Callable[[Finding], float | None]) -> list[tuple[float, float]]:
            values = {depth: of(finding) for depth, finding in worst.items()}
            return [(x, min(max(y, _BOTTOM), 10.0)) for x, y in values.items() if y is not None]

        series = [
            Series("limit", points(lambda x: x.limit or None), _GREY, dashed=True),
            Series("with inherited error", points(lambda x: x.carried), _ORANGE),
            Series("own error" if stage == "nodes" else "error", points(lambda x: x.error), _BLUE),
        ]
        if (first := report.first) in found and first:
            line = [(first.depth, _BOTTOM), (first.depth, 1.0)]
            series.append(Series("first difference", line, _RED, dashed=True))
        drawn = [each for each in series if each.points]
        return line_chart(title, drawn, x_label="node", log_y=True, size=_SIZE)

    return html.section(
        "Error by depth",
        html.note(
            "A node's own error is measured with the same operands on both sides. Errors are "
            f"shares of the tensor's size; exact agreement is drawn at {_BOTTOM:g}."
        ),
        html.row(
            chart("Outputs in training", "nodes", "forward"),
            chart("Gradients", "nodes", "gradient"),
            chart("Buffers and updates", "nodes", "buffer", "update"),
            chart("Outputs in evaluation", "nodes", "evaluation"),
            chart("Parameters' gradients in the whole first step", "step 1", "gradient"),
        ),
    )


def _curve_section(report: ComparisonReport) -> Html:
    a, b = (list(enumerate(report.curves[key], 1)) for key in "ab")
    steps = [finding for finding in report.findings if finding.stage == "curve"]
    gaps = [
        Series("limit", [(x.depth, x.limit) for x in steps], _GREY, dashed=True),
        Series("difference", [(x.depth, max(x.error, _BOTTOM)) for x in steps], _BLUE),
    ]
    return html.section(
        "Loss",
        html.row(
            line_chart(
                "Both curves", [Series(report.a, a), Series(report.b, b, dashed=True)], size=_SIZE
            ),
            line_chart("Their difference, as a share of the loss", gaps, log_y=True, size=_SIZE),
        ),
    )


def _rows(findings: Sequence[Finding]) -> list[Html]:
    header = ["check", "phase", "module", "op", "source", "tensor", "error", "limit"]
    rows = [
        [
            *(check_of(x), x.phase, x.module, x.op, x.source),
            f"step {x.depth}" if x.stage == "curve" else x.tensor,
            *map(share, (x.error, x.limit)),
        ]
        for x in findings[:_MOST_ROWS]
    ]
    more = len(findings) - len(rows)
    return [
        html.table(header, rows),
        *([html.note(f"The JSON has {more:,} more.")] if more else []),
    ]
