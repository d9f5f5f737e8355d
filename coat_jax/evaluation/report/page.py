"""Writes the report: one self-contained HTML page, and its tables as CSV and LaTeX."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from coat_jax.errors import CoatError
from coat_jax.evaluation.report import text
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.plots import Plot, plots, score_chart
from coat_jax.evaluation.report.tables import Table, legend, tables
from coat_jax.evaluation.report.verdict import differing_rows, verdict
from coat_jax.storage.files import write_whole
from coat_jax.storage.outputs import has_near_its_start, require_own_or_free
from coat_jax.storage.paths import local_output
from coat_jax.text.tokenizer import SENTINEL

_TITLE = "<title>Few-shot evaluation: "


def _examples(of: Comparison, most: int) -> list[dict[str, Any]]:
    """The first prompts behind each score, each once, with every model's answer."""
    seen: collections.Counter[tuple[str, str, str]] = collections.Counter()
    kept = []
    for answers in zip(*of.samples.values(), strict=True):
        first = answers[0]
        seen[key := (first["task"], first["condition"], first["template"])] += 1
        if seen[key] <= most:
            asked = {field: first[field] for field in ("task", "condition", "template", "id", "prompt", "references")}
            kept.append(asked | {"answers": [[one["prediction"], one["score"], "cut" in one] for one in answers]})
    return kept


def as_page(
    of: Comparison | None, examples: int, notice: str, first_tables: Sequence[Table], first_plots: Sequence[Plot]
) -> str:
    """Without a comparison, it has only the notice and what comes first."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    parts: dict[str, Any] = dict.fromkeys(["summaries", "verdict", "plots", "tables"], ())
    parts |= {"notice": notice, "most": examples, "first_tables": first_tables, "first_plots": first_plots}
    parts |= {"differing": (0, []), "data": {"models": [], "examples": []}}
    if of is None:
        return template.render(parts)
    own_tables, asked = tables(of), of.samples[of.models[0]]
    if not first_tables:
        parts["first_tables"] = [table for table in own_tables if table.name in ("confusion", "mistakes")]
        parts |= {"verdict": verdict(of), "differing": differing_rows(of) if examples else (0, [])}
    return template.render(
        parts,
        summaries=of.summaries,
        sentinels={model: sum(SENTINEL in one["prediction"] for one in rows) for model, rows in of.samples.items()},
        prompts=len(asked),
        shown=sorted({len(row["demonstrations"]) for rows in of.samples.values() for row in rows}),
        conditions=len({row["condition"] for row in asked}),
        legend=legend(of),
        first_plots=first_plots or [score_chart(of)],
        plots=plots(of),
        tables=[table for table in own_tables if table not in parts["first_tables"]],
        data={"models": of.models, "examples": _examples(of, examples)},
    )


def write_report(
    comparison: Comparison,
    out: str | os.PathLike[str],
    *,
    examples: int = 50,
    notice: str = "",
    first_tables: Sequence[Table] = (),
    first_plots: Sequence[Plot] = (),
    overwrite: bool = False,
) -> list[Path]:
    """Writes `out`, and `.tables.csv` and `.tables.tex` under its name. `examples` keeps the page small.

    Without `overwrite`, only such a report's files are replaced.
    The page opens with a verdict and a chart of the scores, unless `first_tables` and `first_plots` take their place.
    """
    path = local_output(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise CoatError(f"The report is a web page, so name a file such as report.html, not {path}.")
    for suffix, mark in ((path.suffix, _TITLE), (".tables.csv", text.CSV_HEADER), (".tables.tex", text.LATEX_NOTE)):
        require_own_or_free(path.with_suffix(suffix), has_near_its_start(mark), overwrite)
    all_tables = [*first_tables, *tables(comparison)]
    contents = {
        path: as_page(comparison, examples, notice, first_tables, first_plots),
        path.with_suffix(".tables.csv"): text.as_csv(all_tables),
        path.with_suffix(".tables.tex"): text.as_latex(all_tables),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        write_whole(file, content.encode())
    return list(contents)
