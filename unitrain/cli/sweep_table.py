"""The table that ends a sweep."""

from collections.abc import Mapping

from unitrain.cli.sweep_folder import SweepFolder
from unitrain.cli.sweep_jobs import Job


def results_table(jobs: Mapping[int, Job], folder: SweepFolder | None) -> str:
    rows = [_row(job) for job in jobs.values()]
    titles = list(dict.fromkeys(title for row in rows for title in row))
    cells = [titles, *([row.get(title, "-") for title in titles] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["", *("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)]
    scores = {n: job.summary.get("score") for n, job in jobs.items() if job.summary}
    scored = {number: score for number, score in scores.items() if score is not None}
    if folder and scored:
        best = max(scored, key=scored.__getitem__)
        lines.append(f"The best score is that of job {best}, in {folder / best}.")
    return "\n".join(lines)


def _row(job: Job) -> dict[str, str]:
    row = {"job": str(job.number)}
    row |= {key: _shown(value) for key, _, value in (w.partition("=") for w in job.values)}
    row["result"] = "stopped" if job.code is None else f"exit {job.code}" if job.code else "done"
    if job.summary:
        row["steps"] = str(job.summary["steps"])
        metrics = (job.summary["val"] or {}).items()
        row |= {name: f"{value:.4f}" for name, value in metrics if isinstance(value, float)}
        if speed := job.summary.get("tokens_per_second"):
            row["tokens/s"] = f"{speed:.0f}"
        elif speed := job.summary["images_per_second"]:
            row["images/s"] = f"{speed:.0f}"
    return row


def _shown(value: str) -> str:
    """A sampler's numbers have sixteen digits; the record and config.yaml keep them all."""
    try:
        return f"{float(value):.4g}" if len(value) > 12 and "." in value else value
    except ValueError:
        return value
