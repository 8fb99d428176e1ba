"""Linear mixed models, against a dense likelihood and the classical analysis of variance."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gramfit
from gramfit import limits, tuning
from gramfit.mixed import coupling, optimizer
from harness import fit, list_pass_names

# For each formula's random part, its terms: the grouping columns and the columns of Z.
STRUCTURES = {
    "(1 | a)": [("a", ["Intercept"])],
    "(x | a)": [("a", ["Intercept", "x"])],
    "(x || a)": [("a", ["Intercept"]), ("a", ["x"])],
    "(0 + x | a)": [("a", ["x"])],
    "(1 | b / c)": [("b", ["Intercept"]), ("b:c", ["Intercept"])],
    "(x | b) + (x + z | a)": [("b", ["Intercept", "x"]), ("a", ["Intercept", "x", "z"])],
    "(1 | c) + (1 | a) + (1 | b)": [(name, ["Intercept"]) for name in "cab"],
}


def generate_rows(seed, row_count=150):
    """Return an unbalanced design, in which every variance is well above zero."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.choice(n, row_count, p=rng.dirichlet([4] * n)) for n in (14, 8, 4))
    x, z, w = rng.normal(1, 1, row_count), rng.normal(size=row_count), rng.uniform(1, 3, row_count)
    g = rng.choice(list("pqr"), row_count)
    effects = rng.normal(size=(7, 32))
    y = 2 + x + (g == "q") + rng.normal(size=row_count) + 2 * effects[0, a] + effects[1, a] * x
    y += 2 * effects[2, b] + effects[3, b] * x + 2 * effects[4, c] + effects[5, 4 * b + c]
    y += effects[6, a] * z
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "g": g, "a": a, "b": b, "c": c})


@dataclass
class DenseModel:
    """y ~ N(Xβ, V), with V = Σ pᵢVᵢ in the variances and covariances p. The last is σ²."""

    y: np.ndarray
    x: np.ndarray
    components: np.ndarray
    is_restricted: bool

    @classmethod
    def from_rows(cls, rows, terms, is_restricted=True, weights=1.0):
        rows, components = rows.assign(Intercept=1.0), []
        for grouping, names in terms:
            codes = rows.groupby(grouping.split(":")).ngroup().to_numpy()
            for first, second in itertools.combinations_with_replacement(names, 2):
                product = np.outer(rows[first], rows[second]) * (codes == codes[:, None])
                components.append(product if first == second else product + product.T)
        components.append(np.eye(len(rows)) / np.asarray(weights))
        x = np.column_stack([rows.Intercept, rows.x, rows.g == "q", rows.g == "r"])
        return cls(rows.y.to_numpy(), x, np.array(components), is_restricted)

    def solve(self, parameters):
        """Return V⁻¹, the covariance of β, β and the residuals y − Xβ."""
        inverse = np.linalg.inv(np.tensordot(parameters, self.components, 1))
        vcov = np.linalg.inv(self.x.T @ inverse @ self.x)
        beta = vcov @ self.x.T @ inverse @ self.y
        return inverse, vcov, beta, self.y - self.x @ beta

    def compute_log_likelihood(self, parameters):
        inverse, vcov, beta, residuals = self.solve(parameters)
        df = len(self.y) - self.is_restricted * len(beta)
        log_determinant = np.linalg.slogdet(inverse)[1]
        log_determinant += self.is_restricted * np.linalg.slogdet(vcov)[1]
        return (log_determinant - residuals @ inverse @ residuals - df * np.log(2 * np.pi)) / 2

    def compute_derivatives(self, parameters):
        """Return the score, the observed information, and the derivatives of β's covariance."""
        inverse, vcov, _, residuals = self.solve(parameters)
        weighted = inverse @ self.x @ vcov
        projection = inverse - weighted @ self.x.T @ inverse
        products = (projection if self.is_restricted else inverse) @ self.components
        changes = self.components @ (inverse @ residuals)
        score = (changes @ inverse @ residuals - np.trace(products, axis1=1, axis2=2)) / 2
        traces = np.einsum("aij,bji->ab", products, products)
        information = changes @ projection @ changes.T - traces / 2
        return score, information, weighted.T @ self.components @ weighted


def read_parameters(results, terms):
    """Return the variances and covariances in the order of `DenseModel.components`."""
    table = results.variance_components.set_index(["factor", "term"]).estimate
    parameters = []
    for grouping, names in terms:
        for first, second in itertools.combinations_with_replacement(names, 2):
            correlation = 1 if first == second else table[grouping, f"cor({first}, {second})"]
            deviations = table[grouping, f"sd({first})"] * table[grouping, f"sd({second})"]
            parameters.append(deviations * np.nan_to_num(correlation))
    return np.array([*parameters, table["Residual", "sd(Residual)"] ** 2])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("random_part", STRUCTURES)
def test_fit_maximizes_the_dense_likelihood(random_part, seed):
    rows, terms = generate_rows(seed), STRUCTURES[random_part]
    is_restricted, is_weighted = seed != 1, seed == 2
    options = {"reml": is_restricted} | ({"weights": "w"} if is_weighted else {})
    results = fit(rows, f"y ~ x + g + {random_part}", **options)
    model = DenseModel.from_rows(rows, terms, is_restricted, rows.w if is_weighted else 1.0)
    parameters = read_parameters(results, terms)
    _, vcov, beta, _ = model.solve(parameters)
    assert_allclose(results.coefficients.estimate, beta, 1e-8)
    assert_allclose(results.coefficients.std_error, np.sqrt(vcov.diagonal()), 1e-8)
    assert results.metric.log_likelihood == pytest.approx(model.compute_log_likelihood(parameters))
    score, information, derivatives = model.compute_derivatives(parameters)
    if "singular" in str(results.metric.note):  # no multiple of a term's covariance is better
        assert abs(score @ parameters) < 1e-5
        return
    assert abs(score @ np.linalg.solve(information, score)) < 1e-10
    gradients = derivatives.diagonal(0, 1, 2)
    df = 2 * vcov.diagonal() ** 2 / (gradients * np.linalg.solve(information, gradients)).sum(0)
    assert_allclose(results.coefficients.df, df, 1e-4)
    assert_allclose(
        results.coefficients.p_value, 2 * stats.t.sf(abs(beta) / vcov.diagonal() ** 0.5, df), 1e-3
    )


@pytest.mark.parametrize("seed", [0, 1, 5, 11])
def test_weak_effects_reach_the_maximum_on_or_off_the_boundary(seed):
    rows, terms = generate_rows(seed, 60), STRUCTURES["(x | a)"]
    rows["y"] = np.random.default_rng(seed + 100).normal(size=60) + 0.3 * np.sin(rows.a)
    model = DenseModel.from_rows(rows, terms)

    def compute_loss(entries):
        first, cross, second, sigma = entries
        parameters = [first**2, first * cross, cross**2 + second**2, sigma**2]
        return -model.compute_log_likelihood(np.array(parameters))

    expected = -optimize.minimize(compute_loss, [0.5, 0.1, 0.5, 1]).fun
    assert fit(rows, "y ~ x + g + (x | a)").metric.log_likelihood >= expected - 1e-7


@pytest.mark.parametrize(("scale", "origin"), [(1e-8, 0), (1e9, 0), (1, 2e6), (1e-3, 2020)])
def test_units_and_origin_of_a_predictor_do_not_change_the_fit(scale, origin):
    rows, formula = generate_rows(3), "y ~ x + g + (x | a) + (1 | b)"
    expected = fit(rows, formula, reml=False)
    actual = fit(rows.assign(x=origin + scale * rows.x, y=rows.y + origin), formula, reml=False)
    assert actual.metric.log_likelihood == pytest.approx(expected.metric.log_likelihood, 1e-8)
    columns = ["statistic", "df"]
    assert_allclose(actual.coefficients[columns][1:], expected.coefficients[columns][1:], 1e-5)


def generate_split_plot(block_deviation=3.0):
    cells = itertools.product(range(5), "uvw", "klmn")
    rows, rng = pd.DataFrame(cells, columns=["block", "v", "n"]), np.random.default_rng(1)
    plots = rows.groupby(["block", "v"]).ngroup()
    effects = block_deviation * rng.normal(size=5)[rows.block] + 2 * rng.normal(size=15)[plots]
    return rows.assign(y=effects + rng.normal(size=60) + (rows.n == "k"))


@pytest.mark.parametrize("block_deviation", [3, 3000])
@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_balanced_split_plot_has_the_classical_error_strata(anova_type, block_deviation):
    rows = generate_split_plot(block_deviation)
    strata = fit(rows, "y ~ C(block) * v + v * n").anova.set_index("term")
    squares = strata.sum_sq / strata.df
    plot_error, error = squares["C(block):v"], squares["Residuals"]
    options = {"means": ["v"], "hypotheses": {"n": ["`n[T.l]` = 0", "`n[T.m]` = 0"]}, "focus": "v"}
    results = fit(rows, "y ~ v * n + (1 | block / v)", anova=anova_type, **options)
    expected = [squares["v"] / plot_error, squares["n"] / error, squares["v:n"] / error]
    assert_allclose(results.anova.f_statistic, expected, 1e-5)
    assert_allclose(results.anova.df_denominator, [8, 36, 36], 1e-3)
    assert_allclose(results.screen.p_value, stats.f.sf(expected[0], 2, 8), 1e-3)
    test = results.hypotheses.iloc[0]
    assert test.p_value == pytest.approx(stats.f.sf(test.f_statistic, 2, 36), 1e-2)
    variances = (squares["C(block)"] - plot_error) / 12, (plot_error - error) / 4, error
    assert_allclose(results.variance_components.estimate**2, variances, 1e-5)
    contrasts, std_error = results.contrasts, np.sqrt(plot_error / 10)
    half_width = stats.studentized_range.ppf(0.95, 3, 8) / np.sqrt(2) * std_error
    assert_allclose(contrasts.conf_high - contrasts.estimate, half_width, 1e-3)
    parts = np.array([squares["C(block)"], 2 * plot_error])
    assert_allclose(results.means.df, parts.sum() ** 2 / (parts**2 @ [1 / 4, 1 / 8]), 1e-3)


def test_effects_and_predictions_are_the_conditional_means():
    rows, terms = generate_rows(4), STRUCTURES["(x | a)"]
    new_rows = rows[:4].assign(a=[*rows.a[:3], 99])
    results = fit(
        rows, "y ~ x + g + (x | a)", others={"new": new_rows}, predict="new", export="fitted"
    )
    parameters, model = read_parameters(results, terms), DenseModel.from_rows(rows, terms)
    inverse, vcov, beta, residuals = model.solve(parameters)
    levels, covariance = np.unique(rows.a), parameters[[[0, 1], [1, 2]]]
    z = ((rows.a.to_numpy()[:, None] == levels)[:, :, None] * model.x[:, None, :2]).reshape(150, -1)
    prior = np.kron(np.eye(len(levels)), covariance)
    gain = prior @ z.T @ inverse
    effects, conditional = gain @ residuals, prior - gain @ z @ prior
    assert_allclose(results.random_effects.estimate, effects, 1e-7)
    assert_allclose(results.random_effects.std_error**2, conditional.diagonal(), 1e-7)
    assert_allclose(results.fitted.fitted, model.x @ beta + z @ effects, 1e-7)

    new_z, predictions = z[:4] * [[1], [1], [1], [0]], results.predictions
    assert_allclose(predictions.prediction, model.x[:4] @ beta + new_z @ effects, 1e-7)
    adjusted = model.x[:4] - new_z @ gain @ model.x
    variances = (adjusted @ vcov @ adjusted.T + new_z @ conditional @ new_z.T).diagonal()
    critical = stats.t.ppf(0.975, results.coefficients.df.min())
    assert_allclose(predictions.conf_high - predictions.prediction, critical * variances**0.5)
    variances = variances + parameters[-1] + [0, 0, 0, z[3] @ prior @ z[3]]
    assert_allclose(predictions.pred_high - predictions.prediction, critical * variances**0.5)
    assert list(predictions.note.str.contains("new level", na=False)) == [False] * 3 + [True]

    fixed, random = np.var(model.x @ beta, ddof=1), (z @ prior @ z.T).diagonal().mean()
    metric, total = results.metric, fixed + random + parameters[-1]
    assert metric.icc == pytest.approx(random / (total - fixed))
    assert metric.marginal_r_squared == pytest.approx(fixed / total)
    assert metric.conditional_r_squared == pytest.approx((fixed + random) / total)


@pytest.mark.parametrize("random_part", list(STRUCTURES)[-3:])
def test_intervals_include_the_covariance_between_factors(random_part):
    rows, terms = generate_rows(1), STRUCTURES[random_part]
    results = fit(rows, f"y ~ x + g + {random_part}", others={"new": rows}, predict="new")
    parameters, model = read_parameters(results, terms), DenseModel.from_rows(rows, terms)
    inverse, vcov, _, _ = model.solve(parameters)
    prior = np.tensordot(parameters[:-1], model.components[:-1], 1)  # the covariance of Zb
    adjusted = model.x - prior @ inverse @ model.x
    variances = (adjusted @ vcov @ adjusted.T + prior - prior @ inverse @ prior).diagonal()
    critical, predictions = stats.t.ppf(0.975, results.coefficients.df.min()), results.predictions
    assert_allclose(predictions.conf_high - predictions.prediction, critical * variances**0.5, 1e-6)


def test_intervals_of_crossed_factors_in_groups_equal_separate_fits():
    parts = [generate_rows(1)[:1], generate_rows(2), generate_rows(3).assign(a=lambda r: r.a % 3)]
    rows = pd.concat([part.assign(site=index) for index, part in enumerate(parts)])
    formula, columns = "y ~ x + (1 | a) + (1 | b)", ["conf_low", "pred_high"]
    results = gramfit.fit(formula, rows, by="site")
    for index, part in enumerate(parts[1:], 1):
        new_rows = part[:6].assign(site=index, b=[*part.b[:5], 99])
        expected = gramfit.fit(formula, part).predict(new_rows)
        assert_allclose(results.predict(new_rows)[columns], expected[columns], 1e-6)


def assert_same_fit(actual, expected):
    columns = ["estimate", "std_error", "df"]
    assert_allclose(actual.coefficients[columns], expected.coefficients[columns], 1e-5)
    assert_allclose(actual.metrics.log_likelihood, expected.metrics.log_likelihood, 1e-9)
    assert_allclose(
        actual.random_effects[columns[:2]], expected.random_effects[columns[:2]], 1e-5, 1e-8
    )


@pytest.mark.parametrize("max_cached_pairs", [0, 10**6])
def test_sparse_and_dense_couplings_agree(monkeypatch, max_cached_pairs):
    rows, formula = generate_rows(5), "y ~ x + (x | a) + (x | b) + (1 | c)"
    expected = fit(rows, formula)
    monkeypatch.setattr(coupling, "DenseCoupling", coupling.SparseCoupling)
    monkeypatch.setattr(coupling, "_MAX_DENSE_CELLS_PER_ENTRY", 0)
    monkeypatch.setattr(coupling, "_MAX_SMALL_CELLS", 0)
    monkeypatch.setattr(coupling, "_MAX_CACHED_PAIRS", max_cached_pairs)
    monkeypatch.setattr(coupling, "_CHUNK_PAIRS", 1)
    assert_same_fit(fit(rows, formula), expected)


def test_frequency_weights_equal_repeated_rows():
    rows, formula = generate_rows(6), "y ~ x + (x | a) + (1 | b)"
    rows["w"] = rows.w.round()
    expected = fit(rows.loc[rows.index.repeat(rows.w)], formula)
    actual = fit(rows, formula, weights={"frequency": "w"})
    assert_same_fit(actual, expected)
    columns = ["n", "bic", "icc", "marginal_r_squared"]
    assert_allclose(actual.metrics[columns], expected.metrics[columns], 1e-6)


def test_groups_and_responses_equal_separate_fits():
    rows = generate_rows(7, 400).assign(v=lambda rows: rows.y**2)
    rows.loc[::9, "v"] = np.nan
    rows.loc[rows.g == "r", "b"] = 0
    terms = "x + (x | a) + (1 | b)"
    results = fit(rows, f"y + v ~ {terms}", by="g")
    for group, response in itertools.product("pq", "yv"):
        expected = fit(rows, f"{response} ~ {terms}", where=f"g == '{group}'")
        for table in ("coefficients", "variance_components", "random_effects"):
            actual = getattr(results, table).query("group == @group and response == @response")
            assert_allclose(actual.estimate, getattr(expected, table).estimate, 1e-5, 1e-8)
    assert results.coefficients.query("group == 'r'").estimate.isna().all()
    assert results.metrics.query("group == 'r'").note.str.contains("b has a single level").all()


def test_aliased_and_nearly_collinear_columns_leave_the_fit_unchanged(monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_PASS_WORK", 0)  # so that the first pass is imprecise
    rows = generate_rows(8).assign(year=lambda rows: 2000 + rows.x)
    expected = fit(rows, "y ~ poly(x, 3) + z + (1 | a)", reml=False)
    actual = fit(rows, "y ~ poly(year, 3, raw=True) + z + I(2 * z) + (1 | a)", reml=False)
    assert actual.metric.log_likelihood == pytest.approx(expected.metric.log_likelihood, 1e-6)
    assert actual.estimates["z"] == pytest.approx(expected.estimates["z"], 1e-5)
    assert actual.metric.note == "aliased: I(2 * z)"


def test_shards_give_the_same_fit_from_one_gram_pass(monkeypatch):
    rows, formula = generate_rows(9, 40_000), "y ~ x + (x | a) + (1 | b)"
    monkeypatch.setattr(tuning, "BLOCK_TILES", 1)
    assert_same_fit(fit(rows, formula, {"shards": 3}), fit(rows, formula))
    assert list_pass_names(formula, rows).count("MixedGramPass") == 1


def test_specs_are_ranked_by_their_ml_likelihoods():
    # A predictor in tiny units raises the REML likelihood, however useless it is.
    rows = generate_rows(10).assign(w=lambda rows: 1e-12 * rows.w)
    grid = {"terms": ["(1 | a)", "w + (1 | a)", "g"]}
    results, expected = (
        fit(rows, "y ~ x + $terms", grid=grid, reml=reml) for reml in (True, False)
    )
    assert results.metrics.log_likelihood.idxmax() == 1
    assert list(results.metrics.best) == [True, False, False]
    assert_allclose(results.metrics.bic, expected.metrics.bic, 1e-9)
    penalties = np.log(150) * np.array([4, 5, 5])
    assert_allclose(expected.metrics.bic, penalties - 2 * expected.metrics.log_likelihood)


def test_validation_equals_refits_and_random_folds_keep_levels_together():
    rows, formula = generate_rows(11), "y ~ x + (1 | a) + (1 | b)"
    squares = 0
    for fold in range(4):
        held_out = rows[rows.c == fold]
        results = fit(rows[rows.c != fold], formula, others={"new": held_out}, predict="new")
        errors = held_out.y.to_numpy() - results.predictions.prediction
        squares += errors @ errors
    assert fit(rows, formula, cv={"column": "c"}).metric.cv_rmse == pytest.approx(
        (squares / 150) ** 0.5
    )
    holdout_rmse = fit(rows, formula, holdout={"where": "c == 3"}).metric.holdout_rmse
    assert holdout_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    shifted = rows.assign(y=rows.y + 100 * np.cos(rows.a))
    assert fit(shifted, formula, cv=5).metric.cv_rmse > 50
    assert fit(shifted, formula, holdout=0.4).metric.holdout_rmse > 30


@pytest.mark.parametrize("options", [{}, {"by": "g", "holdout": {"where": "g == 'p'"}}])
def test_saved_model_predicts_like_the_fit(options):
    rows = generate_rows(12, 400).assign(a=lambda rows: "level " + rows.a.astype(str))
    results = gramfit.fit(
        "y ~ x + (scale(z) | a) + (1 | b)", rows, where="a != 'level 1'", **options
    )
    results.save("m.gramfit")
    loaded, columns = gramfit.load("m.gramfit"), ["prediction", "conf_low", "pred_high"]
    assert_allclose(loaded.predict(rows)[columns], results.predict(rows)[columns], 1e-10)
    assert loaded.table("random_effects").equals(results.table("random_effects"))


def test_zero_variance_and_perfect_correlation_are_results_with_notes():
    rows = generate_rows(13)
    noise = np.random.default_rng(0).normal(size=150)
    rows["y"] = noise - pd.Series(noise).groupby(rows.a).transform("mean")
    results, expected = fit(rows, "y ~ z + (1 | a)"), fit(rows, "y ~ z")
    assert results.variance_components.estimate[0] == 0
    assert results.metric.note == "singular fit: the variance of Intercept by a is zero"
    columns = ["estimate", "std_error", "df"]
    assert_allclose(results.coefficients[columns], expected.coefficients[columns], 1e-7)
    residuals = fit(rows, "y ~ C(a) * z", export="fitted").fitted.residual
    results = fit(rows.assign(y=residuals + np.sin(rows.a) * (1 - rows.z)), "y ~ z + (z | a)")
    assert results.variance_components.estimate[2] == pytest.approx(-1)
    assert results.metric.note == "singular fit: the effects of a have a correlation of ±1"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | a)", {"where": "a == 1"}, "a has a single level"),
        ("y ~ (1 | w)", {}, "w has one row in each level"),
        ("y ~ (x + z | a:b)", {}, "random effects, for only 150 rows"),
        ("y ~ C(a) + (1 | a)", {}, "also a fixed term"),
        ("y ~ (x + I(2 * x) | a)", {}, "collinear"),
        ("I(sin(a)) ~ x + (1 | a)", {}, "fit the response exactly"),
        ("y ~ (1 | a) + (x | a)", {}, "Intercept is in two random terms"),
        ("y ~ x * (1 | a)", {}, "as a term of its own"),
        ("y ~ x - (1 | a)", {}, "as a term of its own"),
        ("y ~ (1 | log(a))", {}, "must be a column"),
        ("y ~ (0 | a)", {}, "neither an intercept nor a slope"),
        ("y ~ (1 | a | b)", {}, "cannot read"),
        ("y ~ (1 | a) | b", {}, "absorbed fixed effects"),
        ("y ~ (1 | a)", {"family": "poisson"}, "`family: poisson`"),
        ("y ~ (1 | a)", {"vcov": {"cluster": "a"}}, "robust `vcov`"),
        ("y ~ (1 | a)", {"weights": {"sampling": "w"}}, "`weights: sampling`"),
        ("y ~ (1 | a)", {"cv": "loo"}, "`cv: loo`"),
    ],
)
def test_invalid_model_gets_a_clear_error(formula, options, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit(formula, generate_rows(0), **options)


def test_exceeding_a_limit_gives_no_estimates(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DENSE_EFFECTS", 5)
    with pytest.raises(gramfit.GramfitError, match="other than a have 8 random effects"):
        gramfit.fit("y ~ (1 | b) + (1 | a)", generate_rows(0))
    monkeypatch.setattr(optimizer, "_MAX_DISTANCE", -1)
    with pytest.raises(gramfit.GramfitError, match="did not converge"):
        gramfit.fit("y ~ (1 | a)", generate_rows(0))
