"""Estimates, standard errors and p-values against those that fixest/make_reference.R stored."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit

DIRECTORY = Path(__file__).with_name("fixest")
PANEL = pd.read_csv(DIRECTORY / "panel.csv")
REFERENCES = dict(
    list(pd.read_csv(DIRECTORY / "reference.csv").groupby(["model", "vcov", "weighted"]))
)
FORMULAS = {
    "pooled": "y ~ x1 + x2",
    "one_effect": "y ~ x1 + x2 | firm",
    "two_effects": "y ~ x1 + x2 | firm + year",
    "three_effects": "y ~ x1 + x2 | firm + year + plant",
    "instruments": "y ~ x1 | d ~ z1 + z2",
    "instruments_effects": "y ~ x1 | firm + year | d ~ z1 + z2",
    "interaction": "y ~ x1 + i(year, treated, ref=2003) | firm + year",
    "sunab": "y ~ x1 + sunab(start, year) | firm + year",
    "sunab_small_cohort": "y ~ x1 + sunab(small_start, year) | firm + year",
}
COVARIANCES = {
    "classical": "classical",
    "hc1": "HC1",
    "clustered": {"cluster": "firm", "kind": "CR1"},
    "two_way": {"cluster": ["firm", "year"], "kind": "CR1"},
    "driscoll_kraay": {"driscoll_kraay": 2, "time": "year"},
    "newey_west": {"newey_west": 2, "time": "year", "unit": "firm"},
}


def translate_term(fixest_term):
    """Return gramfit's name for `fixest_term`."""
    names = {"(Intercept)": "Intercept", "fit_d": "d", "ATT": "att"}
    return names.get(fixest_term) or re.sub(r"::(-?\d+)", r"[\1]", fixest_term)


@pytest.mark.parametrize(("model", "vcov", "is_weighted"), REFERENCES)
def test_results_match_fixest(model, vcov, is_weighted):
    expected = REFERENCES[model, vcov, is_weighted]
    weights = {"weights": "w"} if is_weighted else {}
    result = gramfit.fit(FORMULAS[model], PANEL, vcov=COVARIANCES[vcov], **weights)
    actual = result.coefficients.set_index("term")
    if model.startswith("sunab"):
        actual = pd.concat([actual, result.hypotheses.set_index("hypothesis")])
    terms = expected.term.map(translate_term)

    assert result.metrics.n.item() == expected.n.iloc[0]
    assert sorted(actual.index) == sorted(terms)
    for column, tolerance in {"estimate": 1e-7, "std_error": 1e-7, "p_value": 1e-5}.items():
        np.testing.assert_allclose(
            actual.loc[terms, column], expected[column], rtol=tolerance, err_msg=column
        )


def fit_with_small_cohort(firm_count, **keys):
    """Fit sunab() to firm 1, which is a cohort of its own, and the last `firm_count` firms."""
    rows = PANEL[(PANEL.firm == 1) | (PANEL.firm > 60 - firm_count)]
    return gramfit.fit(FORMULAS["sunab_small_cohort"], rows, vcov=COVARIANCES["clustered"], **keys)


def test_sunab_average_dominated_by_unit_leverage_rows_has_no_std_error():
    result = fit_with_small_cohort(20)  # firm 1 is the only treated one
    att = result.hypotheses.iloc[0]
    assert np.isfinite(att.estimate) and np.isnan(att.std_error) and "leverage 1" in att.note
    std_errors = result.coefficients.set_index("term").std_error
    assert std_errors.dropna().index.tolist() == ["x1"]


def test_sunab_tolerance_applies_to_averages_only():
    hypotheses = {
        "averages": ["`year[-3]` = 0", "`year[-2]` = 0"],
        "cells": "`year[0, 2004]` + 0.01 * `year[3, 2007]` = 0",
    }
    tests = fit_with_small_cohort(59, hypotheses=hypotheses).hypotheses.set_index("hypothesis")
    assert tests.p_value.notna().to_dict() == {"att": True, "averages": True, "cells": False}
