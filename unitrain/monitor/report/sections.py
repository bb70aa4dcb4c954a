"""The sections of the report that any task has."""

import importlib.metadata
import json
import platform
import sys
from collections import defaultdict

import numpy as np

from unitrain.backend.registry import providers
from unitrain.engine.callbacks import RunState
from unitrain.monitor.events.stream import numbers_of
from unitrain.monitor.starvation import is_starved
from unitrain.monitor.summary import HEADER, summary_of
from unitrain.tasks.class_table import class_table
from unitrain.utils import html
from unitrain.utils.charts import COLOURS, Point, Series, line_chart, svg
from unitrain.utils.html import Html, tag

_MOST_METRICS = 12


def headline(run: RunState) -> Html:
    progress = run.progress
    best = list(numbers_of(progress.best_val or {}).items())[:_MOST_METRICS]
    tiles = {f"val {name}": f"{value:.4g}" for name, value in best}
    if progress.best_step:
        tiles["best step"] = f"{progress.best_step:,}"
    tiles["steps"] = f"{progress.step:,} of {run.total_steps:,}"
    if progress.images_per_second:
        tiles["samples/s"] = f"{progress.images_per_second:,.1f}"
    if progress.tokens_per_second:
        tiles["tokens/s"] = f"{progress.tokens_per_second:,.0f}"
    return html.row(*(tag("div", k, tag("b", v), class_="tile") for k, v in tiles.items()))


def curves(run: RunState) -> Html:
    train, val = defaultdict[str, list[Point]](list), defaultdict[str, list[Point]](list)
    for line in (run.folder / "metrics.jsonl").read_bytes().splitlines():
        record = json.loads(line)
        step, _ = record.pop("step"), record.pop("epoch")
        for name, value in numbers_of(record.get("val", record)).items():
            (val if "val" in record else train)[name].append((step, value))
    losses = [Series("train", train.pop("loss", []), COLOURS[0])]
    if "loss" in val:
        losses.append(Series("validation", val.pop("loss"), COLOURS[1]))
    values = [value for each in losses for _, value in each.points]
    wide = bool(values) and 0 < 100 * min(values) < max(values)
    charts = [line_chart("Loss", losses, log_y=wide)]
    metrics = [Series(name, points) for name, points in val.items()][:_MOST_METRICS]
    # Fractions share an axis. Anything else has a scale of its own.
    fractions = [each for each in metrics if all(0 <= y <= 1 for _, y in each.points)]
    groups = [fractions, *([each] for each in metrics if each not in fractions)]
    charts += [line_chart("Validation", group) for group in groups if group]
    for name, points in train.items():
        charts.append(line_chart("Learning rate" if name == "lr" else name, [Series("", points)]))
    return html.section("Curves", html.row(*charts))


def classes(run: RunState) -> Html:
    if (table := class_table(run.progress.best_val or {})) is None:
        return Html()
    header, *rows = ([row[-1], *row[:-1]] for row in (table.header, *table.rows))
    note = html.note(f"At step {run.progress.best_step:,}. {table.note}".strip())
    return html.section("Classes", note, html.table(header, rows))


def time_spent(run: RunState, resumed_at: int, seconds: float) -> Html:
    if not run.timed_steps:
        return html.section("Time", html.note("This process took too few steps to time them."))
    parts = {
        "Computing": run.step_seconds - run.loading_seconds,
        "Waiting for the loader": run.loading_seconds,
        "Compiling, validation, checkpoints and callbacks": max(seconds - run.step_seconds, 0),
    }
    total, width, left = sum(parts.values()), 1120, 0.0
    bars, rows = [], []
    for (name, part), colour in zip(parts.items(), (*COLOURS[:2], "#afb8c1"), strict=True):
        length = round(width * part / total, 1)
        bars.append(tag("rect", x=round(left, 1), width=length, height=16, fill=colour))
        key = svg(10, 10, name, tag("rect", width=10, height=10, fill=colour))
        rows.append(tag("span", key, f" {name}: {part:,.1f} s ({part / total:.0%})"))
        left += length
    notes = [f"Of steps {resumed_at + 1:,} to {run.progress.step:,}."] if resumed_at else []
    if is_starved(run):
        notes.append("The loader starves the device: raise data.workers.")
    bar = svg(width, 16, "Time spent", *bars)
    return html.section("Time", bar, html.row(*rows), *map(html.note, notes))


def model(run: RunState) -> Html:
    summary = summary_of(run.trainer.model, run.trainer.graph())
    return html.section("Model", _folded(summary.totals(), html.table(HEADER, summary.rows())))


def text_file(run: RunState, title: str, name: str) -> Html:
    path = run.folder / name
    if not path.exists():
        return Html()
    return html.section(title, _folded(name, tag("pre", path.read_text("utf-8", "replace"))))


def versions(run: RunState) -> Html:
    found = {"unitrain": importlib.metadata.version("unitrain")}
    if provider := providers().get(run.backend):
        framework = sys.modules.get(provider.framework)
        found[provider.framework] = getattr(framework, "__version__", "unknown")
    found |= {"numpy": np.__version__, "python": platform.python_version()}
    found["system"] = f"{platform.system()} {platform.release()} {platform.machine()}"
    return html.section("Versions", html.table((), found.items()))


def _folded(label: str, content: Html) -> Html:
    return tag("details", tag("summary", label), content)
