"""Findings on the model page, and escaping in a whole report."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from harness import fit, run_gramfit, write_config

SPECIAL_TEXTS = ["<script>alert(1)</script>", "$a_b$ 50% #1 & {x}", "=1+1", "[*]|\\~^ β é"]


@pytest.mark.parametrize(
    ("formula", "model", "finding"),
    [
        ("y ~ x + I(2 * x)", {}, "Aliased, so not estimated: I(2 * x)"),
        ("y ~ x + twin", {}, "High variance inflation: x"),
        ("y ~ outlier", {}, "Influential row: 4."),
        ("y ~ x + z", {}, "unequal variance"),
        ("y ~ x", {"where": "t < 2"}, "interpolates"),
        ("y ~ poly(x, 9)", {"holdout": {"where": "x > 52"}}, "far above the training error"),
        ("y ~ x", {"weights": "w"}, "survey weights"),
        ("y ~ x | firm", {}, "cluster: firm"),
    ],
)
def test_page_reports_the_finding(data, formula, model, finding):
    data["twin"], data["outlier"] = data.x + data.w / 10, np.where(data.index == 3, 900, data.x)
    assert finding in fit(data, formula, **model).write_page()


def test_powers_of_one_variable_give_no_finding(data):
    assert 'class="findings"' not in fit(data, "y ~ poly(x, 3, raw=True)", vcov="HC1").write_page()


@pytest.mark.slow
def test_names_stay_text_everywhere(data):
    data.rename(columns=dict(zip("xzvy", SPECIAL_TEXTS))).head(11).to_csv("d.csv", index=False)
    a, b, c, y = (f"`{name}`" for name in SPECIAL_TEXTS)
    first_model = {"formula": f"{y} ~ {a} + {b}", "hypotheses": {SPECIAL_TEXTS[0]: f"{a} = 0"}}
    models = {
        "one": first_model,
        "two": {"formula": f"{y} ~ {c} + g", "specs": {SPECIAL_TEXTS[0]: {}, "b": {}}},
    }
    write_config(
        {
            "plot_format": "svg",
            "datasets": {"d": {"source": "d.csv"}},
            "models": {name: {"dataset": "d"} | model for name, model in models.items()},
            "labels": {"g": SPECIAL_TEXTS[0]},
        }
    )
    run_gramfit()
    for page in Path("results").rglob("*.html"):
        assert "<script>alert" not in page.read_text("utf-8")
    svg_texts = set(
        ElementTree.parse("results/models/one/plots/coefficients.svg").getroot().itertext()
    )
    assert set(SPECIAL_TEXTS[:2]) <= svg_texts
    assert re.search(
        '<img src="models/one/plots/\\w+.svg"', Path("results/index.html").read_text("utf-8")
    )
