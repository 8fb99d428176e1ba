"""Known measurement errors, back-transformed predictions and inverse prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gramfit
from gramfit.errors import GramfitError
from harness import fit, run_command


def test_known_errors_are_not_scaled_by_the_residuals(data):
    results = fit(data, "y ~ x", weights={"sigma": "w"}, hypotheses={"h": "x = 0.5"}, predict="d")
    estimates, vcov = np.polyfit(data.x, data.y, 1, w=1 / data.w, cov="unscaled")
    std_errors, terms = np.sqrt(np.diag(vcov)), results.coefficients[::-1]
    assert_allclose(terms.std_error, std_errors)
    assert_allclose(terms.conf_high, estimates + stats.norm.ppf(0.975) * std_errors)
    z = (estimates[0] - 0.5) / std_errors[0]
    assert_allclose(results.hypotheses.p_value, 2 * stats.norm.sf(abs(z)))
    residuals, metric = data.y - np.polyval(estimates, data.x), results.metric
    assert_allclose(metric.chi_squared, ((residuals / data.w) ** 2).sum())
    assert_allclose(metric.chi_squared_p_value, stats.chi2.sf(metric.chi_squared, len(data) - 2))
    assert_allclose(metric.aic, 4 - 2 * stats.norm.logpdf(residuals, scale=data.w).sum())
    predictions = results.predictions
    widths = [
        (predictions[f"{interval}_high"] - predictions.prediction) / stats.norm.ppf(0.975)
        for interval in ("pred", "conf")
    ]
    assert_allclose(widths[0] ** 2 - widths[1] ** 2, data.w**2)
    assert_allclose(results.anova.f_statistic[0], (estimates[0] / std_errors[0]) ** 2)


def test_two_measurements_give_a_line_with_standard_errors():
    results = fit("x,y\n0,1\n1,3\n", "y ~ x", weights={"sigma": "0.1"}, plots=True)
    assert_allclose(results.coefficients.std_error, [0.1, np.sqrt(0.02)])
    assert "no standard errors" not in results.write_page()


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("log(w)", np.exp),
        ("log10(w)", lambda v: 10**v),
        ("log(w + 2)", lambda v: np.exp(v) - 2),
        ("log1p(w)", np.expm1),
    ],
)
def test_log_response_is_back_transformed_with_smearing(data, response, inverse):
    results = gramfit.fit(f"{response} ~ x", data, by="h")
    log_scale, back_transformed = results.predict(data), results.predict(data, scale="response")
    columns = ["prediction", "conf_low", "pred_high"]
    assert_allclose(back_transformed[columns], inverse(log_scale[columns]))
    for group, rows in results.fitted.groupby("group"):
        group_mask = log_scale.group == group
        draws = log_scale.prediction[group_mask].to_numpy()[:, None] + rows.residual.to_numpy()
        assert_allclose(back_transformed["mean"][group_mask], inverse(draws).mean(1))


@pytest.mark.parametrize("by", [None, "firm"])
def test_only_the_best_spec_predicts(data, by):
    options = {"grid": {"s": {"subsets": ["w", "t"]}}, "by": by}
    new_rows = data.assign(firm=data.firm.where(data.index > 0, 99))
    results = gramfit.fit(
        "y ~ x + $s", data, predict={"dataset": new_rows, "spec": "best"}, **options
    )
    best = results.metrics.query("best")[["spec", "group"]]
    predictions = results.predictions.sort_values("row")
    assert predictions.row.tolist() == list(range(1, len(data) + 1))
    expected = results.predict(new_rows).merge(best).sort_values("row")
    assert_allclose(predictions.prediction[1 if by else 0 :], expected.prediction)
    assert best.spec.nunique() > bool(by)
    assert set(results.predict(data, spec=2).spec) == {2}


@pytest.mark.parametrize(
    "options", [{}, {"weights": "1 / w**2"}, {"by": "h"}, {"vcov": "HC3"}], ids=str
)
def test_calibration_inverts_the_curve_and_its_intervals(data, options):
    data["signal"] = 5 * np.log(data.w) + 0.2 * np.sin(data.t) + (data.g == "b")
    results = gramfit.fit("signal ~ log(w) + g", data, **options)
    unknowns = data.query("0.5 < w < 2").drop(columns="w").reset_index()
    predictions = results.predict(unknowns, invert="w")
    assert predictions.note.isna().all()
    for inverse_column, forward_column in [
        ("prediction",) * 2,
        ("pred_low", "pred_high"),
        ("conf_high", "conf_low"),
    ]:
        assert_allclose(
            results.predict(unknowns.assign(w=predictions[inverse_column]))[forward_column],
            unknowns.signal,
            atol=1e-7,
        )


@pytest.mark.slow
def test_saved_calibration_notes_why_inversion_failed():
    x = np.linspace(0, 3, 30)
    standards = pd.DataFrame({"x": x, "y": (x - 1) ** 2 + 0.01 * np.sin(40 * x)})
    gramfit.fit("y ~ x + I(x**2)", standards).save("m.gramfit")
    pd.DataFrame({"id": [*"abcde"], "y": [2.25, 0.5, 9, None, 3.995]}).to_csv(
        "new.csv", index=False
    )
    predictions = gramfit.load("m.gramfit").predict("new.csv", invert="x")
    assert (
        predictions.prediction[0] == pytest.approx(2.5, abs=0.01)
        and predictions.prediction[1:4].isna().all()
    )
    for note, expected in zip(
        predictions.note[1:], ["more than once", "not reach", "no value", "limit"]
    ):
        assert expected in note
    assert "more than once" in run_command(
        "gramfit", "predict", "m.gramfit", "new.csv", "--invert", "x"
    )


def test_prediction_outside_the_range_fitted_has_a_note(data):
    results = gramfit.fit("y ~ x + g", data, by="h", where="x < 55")
    predictions, group_maxima = results.predict(data), data[data.x < 55].groupby("h").x.max()
    assert predictions.prediction.notna().all()
    assert (
        predictions.note.notna().tolist()
        == (data.x > np.ceil(10 * data.h.map(group_maxima)) / 10).tolist()
    )
    assert set(predictions.note.dropna()) == {"x is outside the range fitted"}


def test_page_states_that_rows_were_held_out(data):
    assert "without the hold-out rows" in fit(data, "y ~ x", predict="d", holdout=0.2).write_page()


@pytest.mark.parametrize(
    ("formula", "fit_options", "predict_options", "message"),
    [
        ("y ~ x", {"weights": {"sigma": "w - 1"}}, {}, "positive"),
        ("y ~ x", {"weights": {"sigma": "w"}, "vcov": "HC1"}, {}, "known errors"),
        ("sqrt(w) ~ x", {}, {"scale": "response"}, "only a logarithm"),
        ("y ~ x + g", {}, {"invert": "g"}, "not a number"),
        (
            "y ~ x",
            {"specs": {"a": {}, "b": {"vcov": "HC1"}}},
            {"spec": "best"},
            "no spec is the best",
        ),
        ("y ~ x", {}, {"spec": "other"}, "no spec 'other'"),
    ],
)
def test_invalid_options_are_refused(data, formula, fit_options, predict_options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(formula, data, **fit_options).predict(data, **predict_options)
