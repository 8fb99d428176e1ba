"""Every pair of options, against a slow refit of each spec and group."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gramfit import GramfitError
from harness import fit
from reference import ReferenceFit

OPTIONS = {
    "where": {"where": "x > 43 and g != 'c'"},
    "precision": {"weights": "w"},
    "sampling": {"weights": {"sampling": "w"}},
    "frequency": {"weights": {"frequency": "copies"}},
    "HC0": {"vcov": "HC0"},
    "HC2": {"vcov": "HC2"},
    "HC3": {"vcov": "HC3"},
    "cluster": {"vcov": {"cluster": "firm"}},
    "two_way": {"vcov": {"cluster": ["firm", "year"]}},
    "newey_west": {"vcov": {"newey_west": 3, "time": "t"}},
    "by": {"by": "h"},
    "grid": {"grid": {"more": {"subsets": ["z", "v"]}}, "sample": "common"},
    "folds": {"cv": {"column": "fold"}},
    "loo": {"cv": "loo"},
    "holdout": {"holdout": {"where": "year == 2003"}},
    "ridge": {"ridge": 7},
    "predict": {"predict": "d", "confidence": 0.9},
    "shards": {"dataset": {"shards": 3}},
}


def is_compatible(a, b):
    keys = {*OPTIONS[a], *OPTIONS[b]}
    are_disjoint = len(keys) == len(OPTIONS[a]) + len(OPTIONS[b])
    return are_disjoint and not {"ridge", "vcov"} <= keys and {a, b} != {"frequency", "newey_west"}


PAIRS = [pair for pair in itertools.combinations(OPTIONS, 2) if is_compatible(*pair)]
COMBINATIONS = [
    ("where", "precision", "cluster", "by", "grid", "folds", "holdout", "predict", "shards"),
    ("frequency", "HC3", "by", "grid", "loo", "holdout", "shards"),
    ("sampling", "newey_west", "by", "grid", "shards"),
    ("precision", "ridge", "by", "grid", "folds", "predict"),
]


@pytest.mark.parametrize(
    "names",
    [*(pytest.param(pair, marks=pytest.mark.slow) for pair in PAIRS), *COMBINATIONS],
    ids="-".join,
)
@pytest.mark.parametrize("size", ["small", "large"])
def test_option_combinations_match_a_reference_refit(data, names, size, use_large_data_paths):
    if size == "large":
        use_large_data_paths()
    model = {key: value for name in names for key, value in OPTIONS[name].items()}
    grid = "grid" in model
    results = fit(data, "y ~ x + g + " + ("$more" if grid else "z"), **model)
    usable_rows = data.query(model.get("where", "x == x")).dropna(
        subset=["z", "v"] if grid else ["z"]
    )
    weights = {"precision": "w", "sampling": "w"}.get(
        next((n for n in names if "weights" in OPTIONS[n]), "")
    )
    if "frequency" in names:
        usable_rows = usable_rows.loc[usable_rows.index.repeat(usable_rows.copies)]
    model.setdefault("vcov", "HC1" if "sampling" in names else "classical")
    tables = results.coefficients.fillna({"group": ""}), results.metrics.fillna({"group": ""})
    for spec, extra_terms in enumerate(["", "+ z", "+ v", "+ z + v"] if grid else ["+ z"], 1):
        for group, rows in usable_rows.groupby("h") if "by" in model else [("", usable_rows)]:
            terms, metrics = (t[(t.spec == spec) & (t.group == group)] for t in tables)
            checker = ReferenceChecker(f"y ~ x + g {extra_terms}", rows, weights, model)
            checker.check_inference(terms, metrics.iloc[0])
            checker.check_validation(metrics.iloc[0])
            if "predict" in model:
                predicted = results.predictions.fillna({"group": ""}).query(
                    "spec == @spec and group == @group"
                )
                checker.check_predictions(predicted, data)


class ReferenceChecker:
    def __init__(self, formula, rows, weights, model):
        self.formula, self.weights, self.model = formula, weights, model
        is_holdout = rows.year == (2003 if "holdout" in model else 0)
        self.rows, self.holdout_rows = rows[~is_holdout], rows[is_holdout]
        self.full_fit = self.refit(self.rows)
        vcov = model["vcov"]
        self.covariance = self.full_fit.compute_covariance(vcov)
        self.df = len(self.rows) - len(self.full_fit.beta)
        if "cluster" in vcov:
            self.df = self.rows[np.atleast_1d(vcov["cluster"])].nunique().min() - 1
            values, vectors = np.linalg.eigh(self.covariance)
            self.covariance = (vectors * np.maximum(values, 0)) @ vectors.T

    def refit(self, rows):
        return ReferenceFit.from_formula(
            rows, self.formula, self.weights, self.model.get("ridge", 0)
        )

    def compute_weighted_mean(self, rows, values):
        return np.average(values, weights=rows[self.weights] if self.weights else None)

    def check_inference(self, terms, metrics):
        beta = self.full_fit.beta
        assert list(terms.term) == list(self.full_fit.spec.column_names)
        assert metrics.n == len(self.rows)
        assert_allclose(terms.estimate, beta, 1e-8)
        assert_allclose(
            metrics.mse,
            self.compute_weighted_mean(self.rows, self.full_fit.compute_residuals(self.rows) ** 2),
            1e-9,
        )
        if "ridge" in self.model:
            assert terms.std_error.isna().all()
            return
        std_errors = np.sqrt(np.diag(self.covariance))
        assert_allclose(terms.std_error, std_errors, 1e-7)
        assert_allclose(terms.p_value, 2 * stats.t.sf(abs(beta / std_errors), self.df), 1e-5)
        half_width = stats.t.ppf(0.5 + self.model.get("confidence", 0.95) / 2, self.df) * std_errors
        assert_allclose(terms.conf_low, beta - half_width, 1e-6)
        assert_allclose(terms.conf_high, beta + half_width, 1e-6)
        if np.linalg.cond(slopes := self.covariance[1:, 1:]) < 1e8:
            wald = beta[1:] @ np.linalg.solve(slopes, beta[1:]) / len(slopes)
            assert_allclose(metrics.f_statistic, wald, 1e-6)

    def check_validation(self, metrics):
        if "holdout" in self.model:
            errors = self.full_fit.compute_residuals(self.holdout_rows)
            assert metrics.holdout_n == len(errors)
            assert_allclose(
                metrics.holdout_rmse**2,
                self.compute_weighted_mean(self.holdout_rows, errors**2),
                1e-8,
            )
            assert_allclose(
                metrics.holdout_mae,
                self.compute_weighted_mean(self.holdout_rows, abs(errors)),
                1e-8,
            )
        if self.model.get("cv") == "loo":
            assert_allclose(
                metrics.cv_rmse**2,
                self.compute_weighted_mean(self.rows, self.compute_loo_residuals() ** 2),
                1e-8,
            )
        elif "cv" in self.model:
            errors = np.empty(len(self.rows))
            for fold in range(4):
                is_in_fold = (self.rows.fold == fold).to_numpy()
                errors[is_in_fold] = self.refit(self.rows[~is_in_fold]).compute_residuals(
                    self.rows[is_in_fold]
                )
            assert_allclose(
                metrics.cv_rmse**2, self.compute_weighted_mean(self.rows, errors**2), 1e-8
            )

    def compute_loo_residuals(self):
        """Return leave-one-out residuals; a ridge penalty keeps the full sample's scales."""
        x, w, y = self.full_fit.x, self.full_fit.w, self.rows.y.to_numpy()
        left, right = np.linalg.inv(self.full_fit.bread), x.T @ (w * y)
        betas = [
            np.linalg.solve(left - c * np.outer(a, a), right - c * a * b)
            for a, b, c in zip(x, y, w)
        ]
        return y - np.sum(x * betas, axis=1)

    def check_predictions(self, table, data):
        new_rows = data.iloc[table.row - 1]
        inputs = [name for name in "zv" if name in self.formula]
        is_predictable = (
            new_rows[inputs].notna().all(axis=1) & new_rows.g.isin(self.rows.g)
        ).to_numpy()
        assert (table.prediction.notna() == is_predictable).all()
        is_extrapolated = table.note.str.contains("outside the range", na=False)
        assert ((table.note.isna() | is_extrapolated) == is_predictable).all()
        table, new_rows = table[is_predictable], new_rows[is_predictable]
        x = self.full_fit.build_matrix(new_rows)
        assert_allclose(table.prediction, x @ self.full_fit.beta, 1e-8)
        if "ridge" not in self.model:
            variance, critical_value = (
                np.einsum("ij,jk,ik->i", x, self.covariance, x),
                stats.t.ppf(0.95, self.df),
            )
            noise = self.full_fit.variance / (new_rows[self.weights] if self.weights else 1)
            assert_allclose(
                table.conf_high - table.prediction, critical_value * np.sqrt(variance), 1e-6
            )
            assert_allclose(
                table.prediction - table.pred_low, critical_value * np.sqrt(variance + noise), 1e-6
            )


def test_grid_can_vary_any_key(data):
    kinds = ["HC1", {"cluster": "firm"}]
    grid = {"kind": kinds, "least": [45, 50]}
    results = fit(data, "y ~ x", where="x > $least", vcov="$kind", grid=grid)
    for spec, (kind, minimum) in enumerate(itertools.product(kinds, [45, 50]), 1):
        std_errors = np.sqrt(
            np.diag(
                ReferenceFit.from_formula(data[data.x > minimum], "y ~ x").compute_covariance(kind)
            )
        )
        assert_allclose(results.coefficients.query(f"spec == {spec}").std_error, std_errors)
    assert list(pd.unique(results.specs.least)) == [45, 50]


def test_cr1_names_the_default_clustered_covariance(data):
    expected = fit(data, "y ~ x", vcov={"cluster": "firm"}).coefficients
    actual = fit(data, "y ~ x", vcov={"cluster": "firm", "kind": "CR1"}).coefficients
    assert actual.equals(expected)
    with pytest.raises(GramfitError, match="`kind: CR1` requires `cluster`"):
        fit(data, "y ~ x", vcov={"kind": "CR1"})
