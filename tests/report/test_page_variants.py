"""The model page renders for each kind of model."""

import re
from html import unescape

import pytest

from harness import fit

# By test id: the formula, the model keys, and a text that the page must show.
MODELS = {
    "by": ("y ~ x + g", {"by": "h"}, "south"),
    "grid": ("y ~ poly(x, $degree)", {"grid": {"degree": [1, 2, 3]}}, "degree"),
    "cv": ("y ~ x + z", {"ridge": "$k", "grid": {"k": [0, 5]}, "cv": 3}, "best by CV error"),
    "holdout": ("y ~ x", {"holdout": 0.2, "predict": "d"}, "hold-out"),
    "effects": ("y ~ x | firm + year", {"vcov": {"cluster": "firm"}}, "firm"),
    "instruments": ("y ~ z | x ~ w + t", {"vcov": "HC1"}, "First stage"),
    "lasso": ("y ~ x + z + g", {"lasso": "path", "cv": 3}, "lasso"),
    "screen": ("y + z + v ~ x + h", {"focus": "h"}, "south - north"),
    "means": ("y ~ x + g * h", {"anova": 2, "means": "g", "slopes": "x"}, "Sum of squares"),
    "hypotheses": ("y ~ x + z", {"hypotheses": {"equal_slopes": "x = z"}}, "equal_slopes"),
    "untestable_hypothesis": (
        "y ~ x + once",
        {"hypotheses": {"zero": "once = 0"}, "vcov": "HC1"},
        "leverage 1",
    ),
    "exact_fit": ("y ~ x", {"where": "t < 2"}, "interpolates"),
    "empty_group": ("y ~ x + north_only", {"by": "h"}, "north"),
}


@pytest.mark.parametrize(("formula", "options", "expected_text"), MODELS.values(), ids=MODELS)
def test_page_renders(data, formula, options, expected_text):
    data["north_only"] = data.w.where(data.h == "north")
    data["once"] = (data.index == 100).astype(float)
    page = fit(data, formula, **options).write_page()
    visible_text = unescape(re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", " ", page))
    assert expected_text in visible_text
    assert not re.search(r"\b(nan|None)\b|<bound method|object at 0x", visible_text)
