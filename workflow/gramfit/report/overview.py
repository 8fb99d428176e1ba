"""Writes the report's index page."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gramfit.data.describe import ColumnSummary, DatasetSummary
from gramfit.data.table import format_level_names
from gramfit.report.comparisons import build_comparisons
from gramfit.report.formatting import format_number
from gramfit.report.html import write_html
from gramfit.report.preview import ModelPreview
from gramfit.report.publication import PublicationTable
from gramfit.report.publication.latex import render_latex
from gramfit.report.publication.markdown import render_markdown

_TABLE_FORMATS = {"md": "Markdown", "tex": "LaTeX", "docx": "Word", "xlsx": "Excel"}


@dataclass(frozen=True)
class Download:
    path: str
    label: str
    # Base64. Browsers display a linked local text file, and download only embedded content.
    content: str


def write_overview(
    output_path: Path,
    models: list[ModelPreview],
    datasets: Mapping[str, DatasetSummary],
    publications: Mapping[str, PublicationTable],
    failures: Mapping[str, str],
) -> None:
    write_html(
        "index.html",
        output_path,
        models={model.name: model for model in models},
        comparisons=build_comparisons(fit for model in models for fit in model.comparable_fits),
        datasets=datasets,
        publications=publications,
        failures=failures,
        downloads={name: _list_downloads(name, cells) for name, cells in publications.items()},
        format_statistics=_format_statistics,
    )


def _list_downloads(table_name: str, cells: PublicationTable) -> list[Download]:
    """Return a link to each format of a publication table, with the text formats embedded."""
    texts = {"md": render_markdown(cells), "tex": render_latex(cells, table_name)}
    contents = {suffix: base64.b64encode(text.encode()).decode() for suffix, text in texts.items()}
    return [
        Download(f"tables/{table_name}.{suffix}", label, contents.get(suffix, ""))
        for suffix, label in _TABLE_FORMATS.items()
    ]


def _format_statistics(column: ColumnSummary) -> list[str]:
    texts = [format_number(float(value)) for value in column.statistics]
    if column.kind == "date" and texts:
        days = np.floor(np.nan_to_num(column.statistics))
        dates = format_level_names("date", days).to_list()
        return [dates[0], f"{texts[1]} days", *dates[2:]]
    return texts
