"""The Python API and the `fit` and `predict` subcommands."""

import os
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.config.model import Model
from gramfit.tables.registry import MAIN_TABLES, OPTIONAL_TABLES
from harness import WrittenTables, run_command, run_gramfit, write_config
from reference import ReferenceFit

FORMULA = "y ~ x + z + g"
# Between them, these use every key of a model.
MODELS = {
    "single": {
        "formula": FORMULA,
        "where": "x > 42",
        "weights": {"sampling": "w"},
        "vcov": {"cluster": "firm"},
        "hypotheses": {"same": "`g[T.b]` = `g[T.c]`"},
        "confidence": 0.9,
        "anova": 2,
        "means": "g",
        "adjust": "holm",
        "slopes": "x",
        "holdout": "other",
        "predict": "other",
        "export": ["design", "normal_equations", "projection", "fitted", "vcov"],
        "plots": False,
    },
    "grid": {"formula": FORMULA, "ridge": "$k", "grid": {"k": [0, 5]}, "cv": 3, "by": "h"},
    "lasso": {"formula": FORMULA, "lasso": "path", "cv": 3},
    "screen": {"formula": "y + z ~ x + g", "focus": "g"},
    "named": {
        "formula": "y ~ x",
        "specs": {"pooled": {"dataset": "other"}, "within": {"formula": "y ~ z | firm"}},
        "sample": "own",
    },
    "probit": {
        "formula": "fold ~ x",
        "family": "binomial",
        "link": "probit",
        "trials": "3 + copies",
        "plots": False,
    },
    "huber": {"formula": FORMULA, "loss": "huber", "plots": False},
    "mixed": {"formula": "y ~ x + (1 | firm)", "reml": False, "plots": False},
    "written_curve": {"formula": "y ~ a * x**b", "parameters": {"a": 1, "b": 1}, "plots": False},
    "named_curve": {"formula": "y ~ x", "curve": "power", "plots": False},
}


def test_every_key_gives_the_workflows_tables(data):
    assert {"dataset", *(key for options in MODELS.values() for key in options)} == set(
        Model.model_fields
    )
    data.to_csv("d.csv", index=False)
    data[:50].to_csv("other.csv", index=False)
    datasets = {"d": {"source": "d.csv"}, "other": {"source": "other.csv"}}
    models = {name: {"dataset": "d"} | options for name, options in MODELS.items()}
    write_config({"datasets": datasets, "models": models})
    run_gramfit()
    for name, options in MODELS.items():
        workflow_tables = WrittenTables(Path("results/models", name))
        results = gramfit.fit(data=data, name=name, datasets={"other": data[:50]}, **options)
        for table in (path.stem for path in workflow_tables.directory.glob("*.csv")):
            actual_table, expected_table = getattr(results, table), getattr(workflow_tables, table)
            actual_table = actual_table.reset_index(drop=True)  # a CSV file has no index
            assert list(actual_table.columns) == list(expected_table.columns)
            assert (actual_table.isna() == expected_table.isna()).all(axis=None)
            for column in expected_table.dropna(axis=1, how="all"):
                actual, expected = actual_table[column].dropna(), expected_table[column].dropna()
                if pd.api.types.is_numeric_dtype(expected):
                    assert_allclose(actual.astype(float), expected, 1e-12, 1e-13)
                else:
                    assert list(actual) == list(expected)
        assert set(results.figures) == {
            path.stem for path in workflow_tables.directory.glob("plots/*.png")
        }


@pytest.mark.parametrize("form", ["pandas", "polars", "lazy", "path", "glob", "keys"])
def test_every_data_source_type_gives_the_same_fit(data, form):
    data[:100].to_csv("d1.csv", index=False)
    data[100:].to_csv("d2.csv", index=False)
    polars = pl.read_csv("d?.csv")
    source = {
        "pandas": data,
        "polars": polars,
        "lazy": polars.lazy(),
        "path": [Path("d1.csv"), "d2.csv"],
        "glob": "d?.csv",
        "keys": {"source": "d?.csv", "read": {"separator": ","}},
    }[form]
    refit = ReferenceFit.from_formula(data.dropna(subset="z"), FORMULA)
    results = gramfit.fit(FORMULA, source, vcov="HC3")
    assert_allclose(results.coefficients.std_error**2, np.diag(refit.compute_covariance("HC3")))
    predicted = results.predict(source).dropna(subset="prediction")
    assert_allclose(predicted.prediction, refit.x @ refit.beta)
    assert sorted(path.name for path in Path().iterdir()) == ["d1.csv", "d2.csv"]


def test_frames_and_paths_are_accepted_as_datasets(data):
    training, holdout_rows = data[:200], data[200:].dropna()
    holdout_rows.to_csv("held.csv", index=False)
    residuals = ReferenceFit.from_formula(training.dropna(subset="z"), FORMULA).compute_residuals(
        holdout_rows
    )
    for holdout in (holdout_rows, "held.csv", {"dataset": holdout_rows}):
        results = gramfit.fit(FORMULA, training, holdout=holdout, predict=holdout_rows)
        assert results.metrics.holdout_mae[0] == pytest.approx(abs(residuals).mean())
        assert_allclose(results.predictions.prediction, holdout_rows.y - residuals)
    specs = {"all": {}, "few": {"dataset": holdout_rows}}
    assert list(gramfit.fit("y ~ x", data, specs=specs).metrics.n) == [240, len(holdout_rows)]


def test_grids_take_ranges_and_arrays(data):
    grid = {"degree": range(1, 3), "k": np.logspace(0, 1, 2)}
    results = gramfit.fit("y ~ poly(x, $degree)", data, ridge="$k", grid=grid, cv=np.int64(3))
    assert list(results.specs.spec_label)[-1] == "degree=2, k=10.0"


def test_new_rows_are_read_as_the_fitted_ones_were(data):
    results = gramfit.fit("y ~ x", data, read={"missing": [-999]}, id="t", types={"g": "category"})
    predicted = results.predict(pd.DataFrame({"x": [50, -999], "t": [7, 8]}))
    assert list(predicted.note.fillna("")) == ["", "missing x"] and list(predicted.t) == ["7", "8"]
    assert "t" not in results.predict(pd.DataFrame({"x": [50]}))


def test_later_change_to_the_frame_changes_no_table(data):
    results, observed = gramfit.fit("y ~ x", data), data.y.copy()
    data.loc[:, "y"] = 0.0
    coefficients = results.coefficients
    coefficients.loc[:, "estimate"] = 0.0
    assert_allclose(results.fitted.observed, observed)
    assert results.coefficients.estimate.all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", {}, "Did you mean 'x'"),
        ("y ~ x**2", {}, r"^formula: .*I\(x\*\*2\)"),
        ("y ~ x", {"wieghts": "w"}, "Did you mean 'weights'"),
        ("y ~ x", {"vcov": "HC9"}, "^vcov: unknown value"),
        ("y ~ x | firm", {"cv": 3}, "`cv` is not supported"),
        ("y ~ x", {"hypotheses": {"h": "zz = 0"}}, "no term 'zz'"),
        ("y ~ x", {"holdout": "absent.csv"}, "absent.csv: there is no such file"),
        ("y ~ x", {"predict": "https://example.org/d.csv"}, "only the workflow downloads"),
        ("y ~ x", {"shards": 2}, "shards"),
        ("y ~ x", {"types": {"gg": "category"}}, "no column 'gg'"),
        ("y ~ x", {"weights": np.ones(240)}, "weights"),
        ("y ~ x", {"where": lambda row: row.x > 0}, "where"),
        ("y ~ $k", {"grid": {"k": range(10**12)}}, "limit"),
        ("y ~ log(copies)", {}, r"row \d+: log\(copies\) is -inf"),
        (None, {}, "formula first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_arguments_raise_gramfit_error(data, formula, options, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit(formula, data, **options)


def test_invalid_data_holdout_and_table_requests_are_refused(data):
    with pytest.raises(gramfit.GramfitError, match="DataFrame, not ndarray"):
        gramfit.fit("y ~ x", np.ones((3, 2)))
    with pytest.raises(gramfit.GramfitError, match="rows that are fitted"):
        gramfit.fit("y ~ x", data, holdout=data)
    with pytest.raises(gramfit.GramfitError, match="not supported with absorbed"):
        gramfit.fit("y ~ x | firm", data).design  # noqa: B018


def test_text_and_html_summaries_show_the_fit_and_escape_names(data):
    escaped_name_data = data.rename(columns={"x": "<b>\x1b[31m"})
    results = gramfit.fit(
        "y ~ `<b>\x1b[31m` + z", escaped_name_data, hypotheses={"flat": "z = 0"}, vcov="HC1"
    )
    text, html = str(results), results._repr_html_()
    slope = f"{results.coefficients.estimate[2]:.6g}".replace("-", "−")
    for output in (text, html):
        assert all(part in output for part in (slope, "n = 225", "15 rows dropped", "HC1", "flat"))
    assert "\x1b" not in text and "<b>" not in html
    grid = gramfit.fit("y ~ $s", data, grid={"s": {"subsets": [*"xzvwg"]}}, cv=3)
    best = grid.metrics.query("best").formula.item()
    assert "32 fits" in str(grid) and "12 more fits" in str(grid)
    assert f"(best by CV error): {best}" in str(grid)


def test_figures_do_not_change_rc_params(data):
    with mpl.rc_context({"font.size": 31}):
        gramfit.fit("y ~ x", data).figures["fit"].savefig("fit.png")
        assert mpl.rcParams["font.size"] == 31 and mpl.rcParams["text.parse_math"]
    assert Path("fit.png").stat().st_size > 10_000


@pytest.mark.slow
def test_fitting_imports_no_workflow_and_writes_nothing(data, monkeypatch):
    data.to_csv("d.csv", index=False)
    script = """
import sys
written = []
sys.addaudithook(lambda event, args: event == "open" and args[2] & 3 and written.append(args[0]))
import gramfit
print(gramfit.fit("y ~ x | firm", "d.csv").predict("d.csv").shape)
print(written, [name for name in sys.modules if name.startswith(("snakemake", "gramfit.jobs"))])
"""
    assert run_command(sys.executable, "-B", "-c", script) == "(240, 12)\n[] []\n"
    assert os.listdir() == ["d.csv"]  # noqa: PTH208


@pytest.mark.slow
def test_command_line_matches_the_python_api(data):
    data.to_csv("d.csv", index=False)
    assert run_command("gramfit", "--version") == f"gramfit {gramfit.__version__}\n"
    flags = "--vcov", "{cluster: firm}", "--where", 'h == "north"', "--confidence", "0.9"
    fit_output = run_command("gramfit", "fit", "d.csv", FORMULA, *flags, "--save", "m.gramfit")
    options = {"vcov": {"cluster": "firm"}, "where": "h == 'north'", "confidence": 0.9}
    results = gramfit.fit(FORMULA, "d.csv", **options)
    assert fit_output == f"{results}\n" == f"{gramfit.load('m.gramfit')}\n"
    Path("p.csv").write_text(run_command("gramfit", "predict", "m.gramfit", "d.csv", "--id", "t"))
    assert_allclose(pd.read_csv("p.csv").pred_low, results.predict(data).pred_low)
    data.drop(columns="z").to_csv("d.csv", index=False)
    for arguments in (["predict", "m.gramfit", "d.csv"], ["fit", "d.csv", FORMULA]):
        output = run_command("gramfit", *arguments, fails=True)
        assert output.startswith(f"gramfit {arguments[0]}: ") and "no column 'z'" in output


def test_every_registered_table_is_a_property_of_results():
    for name in (*MAIN_TABLES, *OPTIONAL_TABLES):
        assert isinstance(getattr(gramfit.Results, name), property), name
