"""The report as one page that needs no other file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from unitrain.monitor import html
from unitrain.monitor.charts import COLOURS, Series, line_chart
from unitrain.monitor.html import Html, tag
from unitrain.parity import report as words
from unitrain.parity.judge import Finding
from unitrain.parity.report import Report

_BLUE, _ORANGE, _, _, _RED, _GREY = COLOURS
_SIZE = 540, 260
_MOST_ROWS = 200
# Exact agreement has no place on a log axis, so it is drawn here.
_BOTTOM = 1e-9


def write_report_page(report: Report, path: Path) -> None:
    verdict = tag("h2", words.headline(report), class_="good" if report.agree else "bad")
    checks = [
        [tag("span", cell, class_="bad" if row[2] != "0" else None) for cell in row]
        for row in words.check_rows(report)
    ]
    html.write_page(
        path,
        f"{report.a} against {report.b}",
        html.note(words.subject(report)),
        verdict,
        html.table([], [(label, tag("b", value)) for label, value in words.facts(report)]),
        *(tag("p", sentence) for sentence in words.remarks(report)),
        html.section("Checks", html.table(words.CHECK_COLUMNS, checks)),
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


def _passed(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.differs]


def _depth_section(report: Report) -> Html:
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


def _curve_section(report: Report) -> Html:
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
            *(words.check_of(x), x.phase, x.module, x.op, x.source),
            f"step {x.depth}" if x.stage == "curve" else x.tensor,
            *map(words.share, (x.error, x.limit)),
        ]
        for x in findings[:_MOST_ROWS]
    ]
    more = len(findings) - len(rows)
    return [
        html.table(header, rows),
        *([html.note(f"The JSON has {more:,} more.")] if more else []),
    ]
