"""Test helpers that build publication tables in process and compile them with pdflatex."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gramfit.config.publication import Publication
from gramfit.fitting.driver import add_covariate_statistics
from gramfit.report.display_names import DisplayNames
from gramfit.report.publication.columns import PublicationModel
from gramfit.report.publication.listings import build_listing_table
from gramfit.report.publication.regressions import build_regression_table
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.summary import summarize_model

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") or os.environ.get("CI")), reason="needs LaTeX"
)


def build_publication_table(fitted, default_of=None, **options):
    model, table = fitted.results.model, Publication(models="m", **options)
    summary = summarize_model(
        model, *build_main_tables(model, ("metrics", "coefficients")).values()
    )
    outputs, names = fitted.results._outputs, DisplayNames.from_models(table.labels, summary)
    predictions = fitted.results.table("predictions") if "predict" in fitted.options else None
    models = [
        PublicationModel(
            summary, outputs, lambda: add_covariate_statistics(model, outputs), predictions
        )
    ]
    if table.show != "coefficients":
        return build_listing_table(table, models, names)
    return build_regression_table(table, models, names, default_of)


def index_rows_by_label(table):
    """Return each row's cell texts by label. The unlabeled row below `x` has key "under x"."""
    rows, label = {}, ""
    for first, *cells in table.body + table.footer:
        label = first.text or f"under {label}"
        rows[label] = [cell.text + cell.stars for cell in cells]
    return rows


def compile_latex(tables, font_size=10):
    """Compile `tables` in an A4 article, assert no error or overflow, and return the log."""
    Path("paper.tex").write_text(
        rf"\documentclass[a4paper,{font_size}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"
        + "\n".join(rf"\input{{{table}}}" for table in tables)
        + r"\end{document}"
    )
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, stdin=subprocess.DEVNULL
    )
    log = run.stdout.decode(errors="replace")
    assert run.returncode == 0, log
    assert not re.findall("Overfull.*|Float too large.*", log), log
    return log
