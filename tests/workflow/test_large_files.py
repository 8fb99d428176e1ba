"""Columns are loaded on demand from a file that is too large to parse whole."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gramfit.data import tuning
from harness import WrittenTables, run_gramfit, write_config


@pytest.mark.slow
def test_new_columns_are_parsed_once_and_do_not_rerun_other_models():
    rng, row_count = np.random.default_rng(1), 4000
    rows = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["y", "x", "z", "v"])
    rows["note"] = "n" * (tuning.WHOLE_FILE_BYTES // row_count)
    rows.to_csv("d.csv", index=False)

    def run_and_count_loads(*formulas):
        models = {
            formula[-1].lower(): {"dataset": "d", "formula": formula, "plots": False}
            for formula in formulas
        }
        write_config({"datasets": {"d": {"source": "d.csv", "shards": 2}}, "models": models})
        run_gramfit()
        return len(list(Path("results/.work/datasets/d/later").glob("*/*.table")))

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in Path("results").glob("*/models/x/*")}

    def read_slope():
        return WrittenTables(Path("results/models/z")).estimates["Z"]

    assert run_and_count_loads("y ~ x") == 0
    assert Path("results/index.html").read_text("utf-8").count("<td>note") == 1
    before = get_modification_times()
    assert run_and_count_loads("y ~ x", "y ~ Z", "y ~ v") == 1
    assert before and get_modification_times() == before
    assert read_slope() == pytest.approx(np.polyfit(rows.z, rows.y, 1)[0])
    rows.assign(z=-rows.z).to_csv("d.csv", index=False)
    assert run_and_count_loads("y ~ Z") == 0
    assert read_slope() == pytest.approx(-np.polyfit(rows.z, rows.y, 1)[0])


def write_large_file(rows):
    rows.assign(note="n" * (tuning.WHOLE_FILE_BYTES // len(rows))).to_csv("d.csv", index=False)


def run_model(formula, fails=False, steps=(), **options):
    model = {"dataset": "d", "formula": formula, "plots": False} | options
    dataset = {"source": "d.csv", "steps": list(steps)}
    write_config({"datasets": {"d": dataset}, "models": {"m": model}})
    return run_gramfit(fails=fails)


def list_later_files(pattern):
    return list(Path("results/.work/datasets/d/later").glob(f"*/{pattern}"))


@pytest.mark.slow
def test_total_is_refused_whichever_model_ran_before():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.uniform(1, 9, (4000, 2)), columns=["margin", "age"])
    rows = rows.assign(staff=rng.integers(1, 9, 4000), shop="a").eval("sales = 10 * staff")
    staff_total = rows.staff.drop(1777).sum()
    rows.loc[1777] = [np.nan, np.nan, staff_total, "Total", 10 * staff_total]
    write_large_file(rows)
    for formula in "margin ~ age", "sales ~ staff":
        assert "line 1779 (row 1778): this row looks like a total" in run_model(formula, fails=True)


@pytest.mark.slow
def test_later_columns_take_one_pass_and_are_parsed_again_once_deleted():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(4000, 8)))
    rows.columns = ["y", "w", "x1", "x2", "x3", "z1", "z2", "z3"]
    write_large_file(rows)
    run_model("y ~ w")
    steps = [{"derive": {"alias": "z3"}}]
    run_model("y ~ x$i + columns('z[1-2]')", grid={"i": [1, 2, 3]})
    assert len(list_later_files("*.table")) == 1
    list_later_files("*.table")[0].unlink()
    run_model("y ~ alias + x2", steps=steps)
    for store_path in list_later_files("*.0"):
        store_path.unlink()
    run_model("y ~ 0 + x2 + alias", steps=steps)
    actual = WrittenTables(Path("results/models/m")).estimates
    expected = np.linalg.lstsq(rows[["x2", "z3"]], rows.y)[0]
    assert [actual["x2"], actual["alias"]] == pytest.approx(expected)


@pytest.mark.slow
def test_screen_of_decimal_labels_parses_the_file_twice():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.integers(0, 3, (6000, 60))).add_prefix("s").astype(float)
    rows.assign(y=rng.normal(size=6000)).to_csv("d.csv", index=False)
    assert Path("d.csv").stat().st_size > tuning.FIRST_CHUNK_BYTES
    run_model("y ~ C($snp)", grid={"snp": {"columns": "s*"}})
    assert len(WrittenTables(Path("results/models/m")).metrics) == 60
    assert len(list_later_files("*.table")) == 1
