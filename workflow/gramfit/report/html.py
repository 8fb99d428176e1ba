"""Jinja rendering of the HTML pages. Values are escaped unless a template marks them safe."""

import functools
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from gramfit.report import formatting
from gramfit.report.presenters import get_presenter
from gramfit.text import format_count


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": formatting.format_number,
        "p_value": formatting.format_p_value,
        "url_quote": quote,
        "count": format_count,
    }
    environment.globals |= {
        "format_fit_label": formatting.format_fit_label,
        "get_presenter": get_presenter,
        "format_estimate": formatting.format_estimate,
        "format_instrument_tests": formatting.format_instrument_tests,
        "select_active_terms": formatting.select_active_terms,
        "format_lasso_selection": formatting.format_lasso_selection,
        "format_best_label": formatting.format_best_label,
    }
    return environment


def render_template(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(values)


def write_html(template: str, output_path: Path, **values: Any) -> None:
    output_path.write_text(render_template(template, **values), "utf-8")
