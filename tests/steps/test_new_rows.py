"""New rows go through the fitted dataset's steps. The reference uses columns made by pandas."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from harness import run_command, run_gramfit, write_config

DERIVE_STEP = {"derive": {"x": "log(x)", "w": "w - mean(w)", "share": "t / sum(t, by=[g, fold])"}}
FORMULA = "y ~ x + w + share"


@pytest.fixture
def train(data):
    return data[:180]


@pytest.fixture
def new_rows(data):
    return data[180:].assign(w=data.w + 2)


def derive_with_pandas(rows, train):
    totals = train.groupby(["g", "fold"]).t.sum().rename("total")
    total = rows.join(totals, on=["g", "fold"]).total
    return rows.assign(x=np.log(rows.x), w=rows.w - train.w.mean(), share=rows.t / total)


def fit_reference(train, formula=FORMULA, **options):
    return gramfit.fit(formula, derive_with_pandas(train, train), **options)


def fit_and_reload(*arguments, **options):
    """Return the fitted results, and the same after two rounds of saving and loading."""
    results = gramfit.fit(*arguments, **options)
    results.save("m.gramfit")
    gramfit.load("m.gramfit").save("m.gramfit")
    return results, gramfit.load("m.gramfit")


def assert_same_predictions(actual, expected):
    assert expected.prediction.notna().any()
    columns = ["prediction", "conf_low", "pred_high"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], rtol=1e-9)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [DERIVE_STEP],
        [{"derive": {"x": "log( x )", "w": "w-mean( w )"}}],
        [{"keep": "x > 0"}],
        [{"derive": {"other": "2 * v"}}, DERIVE_STEP],
    ],
    ids=["none", "repeated", "partly repeated", "only keep", "repeated among others"],
)
def test_new_rows_take_the_derive_steps_with_the_fitted_summaries(train, new_rows, steps):
    expected = fit_reference(train).predict(derive_with_pandas(new_rows, train))
    for model in fit_and_reload(FORMULA, train, steps=[DERIVE_STEP]):
        assert_same_predictions(model.predict(new_rows.drop(columns="y"), steps=steps), expected)
        assert_same_predictions(model.predict(new_rows[:1], steps=steps), expected[:1])


def test_repeated_keep_selects_by_the_fitted_summary(train, new_rows):
    steps = [{"derive": {"w": "w - mean(w)"}}, {"keep": "w > 0.5"}]
    actual = gramfit.fit("y ~ w", train, steps=steps).predict(new_rows, steps=steps)
    assert actual.index.tolist() == new_rows.index[new_rows.w - train.w.mean() > 0.5].tolist()


def test_holdout_takes_the_steps_of_the_response_too(train, new_rows):
    steps = [DERIVE_STEP, {"derive": {"y": "y / sd(y)"}}]
    actual = gramfit.fit(FORMULA, train, steps=steps, holdout=new_rows)
    scaled_train, scaled_new = (rows.assign(y=rows.y / train.y.std()) for rows in (train, new_rows))
    expected = fit_reference(scaled_train, holdout=derive_with_pandas(scaled_new, train))
    assert_allclose(actual.metrics.holdout_rmse, expected.metrics.holdout_rmse)
    assert actual.predict(new_rows.drop(columns="y")).prediction.notna().all()


def test_prepared_rows_are_not_derived_again(train, new_rows):
    prepared = derive_with_pandas(new_rows, train)
    expected = fit_reference(train).predict(prepared)
    prediction_steps = [{"derive": {"x": "log(raw)"}}]
    for model in fit_and_reload(FORMULA, train, steps=[DERIVE_STEP]):
        assert_same_predictions(model.predict(prepared.drop(columns="t")), expected)
        with_raw = prepared.drop(columns="x").assign(raw=new_rows.x)
        assert_same_predictions(model.predict(with_raw, steps=prediction_steps), expected)


def test_rows_from_the_fitted_dataset_or_its_parent_take_each_step_once(train):
    expected = fit_reference(train).predict(derive_with_pandas(train, train))
    first, *later = ({"derive": {name: text}} for name, text in DERIVE_STEP["derive"].items())
    datasets = {
        "child": {"from": "data", "steps": later},
        "grandchild": {"from": "child", "steps": [{"keep": "fold == 1"}]},
        "sibling": {"from": "data", "steps": [{"keep": "fold == 1"}]},
    }
    for name in ("data", *datasets):
        options = {"steps": [first], "datasets": datasets, "dataset": "child", "predict": name}
        actual = gramfit.fit(FORMULA, train, **options).predictions
        assert_same_predictions(
            actual, expected if len(actual) == 180 else expected[train.fold == 1]
        )


def test_group_that_was_not_fitted_has_no_prediction(train, new_rows):
    for model in fit_and_reload(FORMULA, train, steps=[DERIVE_STEP]):
        actual = model.predict(new_rows.assign(g=new_rows.g.replace("a", "unseen")))
        assert actual.prediction.isna().equals(new_rows.g == "a")
        assert actual.note[new_rows.g == "a"].str.contains("share").all()


def test_missing_input_is_named_only_if_the_model_needs_it(train, new_rows):
    steps = [{"derive": {"x": "x / w", "unused": "log(t)", "weight": "1 / z"}}]
    for model in fit_and_reload("y ~ x", train, steps=steps, weights="weight"):
        assert model.predict(new_rows[["x", "w"]]).prediction.notna().all()
        with pytest.raises(gramfit.GramfitError, match=r"need column 'x'.*no column 'w'"):
            model.predict(new_rows[["x"]])


def test_join_is_replayed_but_a_saved_model_requires_its_column(train, new_rows):
    prices = pd.DataFrame({"year": range(2000, 2012), "cpi": np.linspace(1, 2, 12), "rate": 1.5})
    join = {"join": {"dataset": "prices", "by": "year"}}
    steps = [join, {"derive": {"x": "x / cpi - mean(x)"}}]

    def add_cpi(rows):
        return rows.join(prices.set_index("year").cpi, on="year")

    def deflate(rows):
        return rows.assign(x=rows.x / add_cpi(rows).cpi - train.x.mean())

    expected = gramfit.fit("y ~ x", deflate(train)).predict(deflate(new_rows))
    results, saved = fit_and_reload("y ~ x", train, steps=steps, datasets={"prices": prices})
    for prediction_steps in ([], [join], steps):
        assert_same_predictions(results.predict(new_rows, steps=prediction_steps), expected)
    for model in (results, saved):
        assert_same_predictions(model.predict(add_cpi(new_rows)), expected)
    with pytest.raises(gramfit.GramfitError, match=r"need column 'cpi'.*saved model"):
        saved.predict(new_rows)
    with pytest.raises(gramfit.GramfitError, match="unknown dataset 'prices'"):
        saved.predict(new_rows, steps=steps)


def test_only_the_steps_after_a_collapse_are_replayed_unless_it_is_repeated(train, new_rows):
    steps = [
        {"derive": {"w": "w - mean(w)"}},
        {"collapse": {"by": "firm", "columns": {"y": "mean(y)", "w": "max(w)", "x": "mean(x)"}}},
        {"derive": {"x": "x - mean(x)"}},
    ]

    def collapse(rows):
        centered = rows.assign(w=rows.w - train.w.mean())
        return centered.groupby("firm").agg({"y": "mean", "w": "max", "x": "mean"}).reset_index()

    expected = gramfit.fit("y ~ x + w", collapse(train)).predict(collapse(new_rows))
    for model in fit_and_reload("y ~ x + w", train, steps=steps):
        assert_same_predictions(model.predict(collapse(new_rows)), expected)
        assert_same_predictions(model.predict(new_rows, steps=steps), expected)


def test_derived_lags_come_from_the_new_rows_by_the_fitted_period():
    months = pd.DataFrame({"t": pd.date_range("2001-01-01", periods=40, freq="MS")})
    months = months.assign(x=np.arange(1.0, 41) ** 2, y=np.sin(np.arange(40)))
    steps = [{"derive": {"x": "log(x)", "growth": "diff(x)"}}]
    reference = months.assign(growth=np.log(months.x).diff(), before=np.log(months.x).shift())
    expected = gramfit.fit("y ~ growth + before", reference).predict(reference)
    for model in fit_and_reload("y ~ growth + lag(x)", months, steps=steps, panel={"time": "t"}):
        assert_same_predictions(model.predict(months), expected)
        assert model.predict(months[::12]).prediction.isna().all()


def test_inputs_are_read_with_the_fitted_types_and_labels(train, new_rows):
    train = train.assign(code=train.fold.map({0: "1", 1: "2", 2: "3", 3: "3b"}))
    steps = [{"derive": {"kind": "where(code == '3b', 'late', g)", "level": "mean(x, by=code)"}}]
    new_rows = new_rows[new_rows.fold < 3]
    for model in fit_and_reload("y ~ kind + level", train, steps=steps):
        expected = model.predict(new_rows.assign(code=(new_rows.fold + 1).astype(str)))
        assert expected.prediction.notna().all()
        new_rows.assign(Code=new_rows.fold + 1).to_csv("new.csv", index=False)
        assert_allclose(model.predict("new.csv").prediction, expected.prediction)


def test_inverted_variable_needs_no_input(train, new_rows):
    steps = [{"derive": {"dose": "log(x)", "y": "y / 10"}}]
    reference = gramfit.fit("y ~ dose", train.assign(dose=np.log(train.x), y=train.y / 10))
    actual = gramfit.fit("y ~ dose", train, steps=steps).predict(new_rows[["y"]], invert="dose")
    assert_same_predictions(actual, reference.predict(new_rows[["y"]] / 10, invert="dose"))


def test_saved_model_holds_no_unused_step_and_no_group_without_a_fitted_row(train):
    train = train.assign(g=train.g.replace("a", "left out"), person="person " + train.t.astype(str))
    derive = {"x": "x - mean(x, by=g)", "own": "mean(y, by=person)", "flag": "person == 'person 7'"}
    _, saved = fit_and_reload("y ~ x", train, steps=[{"derive": derive}], where="g != 'left out'")
    with zipfile.ZipFile("m.gramfit") as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"left out" not in contents and b"person " not in contents
    assert saved.predict(train).prediction.isna().equals(train.g == "left out")


@pytest.mark.slow
def test_workflow_and_the_command_line_replay_the_steps(train, new_rows):
    train.to_csv("train.csv", index=False)
    new_rows.to_csv("new.csv", index=False)
    datasets = {
        "train": {"source": "train.csv", "steps": [DERIVE_STEP], "shards": 2},
        "raw": {"source": "new.csv"},
        "repeated": {"source": "new.csv", "steps": [DERIVE_STEP]},
    }
    model = {"dataset": "train", "formula": FORMULA, "export": ["model"]}
    models = {name: model | {"predict": name, "holdout": name} for name in ("raw", "repeated")}
    write_config({"datasets": datasets, "models": models})
    run_gramfit()
    prepared = derive_with_pandas(new_rows, train)
    expected = fit_reference(train, holdout=prepared, predict=prepared)
    for name in models:
        predictions = pd.read_csv(f"results/models/{name}/predictions.csv")
        assert_allclose(predictions.prediction, expected.predictions.prediction)
        metrics = pd.read_csv(f"results/models/{name}/metrics.csv")
        assert_allclose(metrics.holdout_rmse, expected.metrics.holdout_rmse)
    output = run_command("gramfit", "predict", "results/models/raw/model.gramfit", "new.csv")
    actual = pd.read_csv(io.StringIO(output))
    assert_allclose(actual.prediction, expected.predictions.prediction)
