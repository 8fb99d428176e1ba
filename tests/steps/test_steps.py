"""Dataset steps: column types, labels and errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit, prepare_dataset

CSV_TEXT = "id,g,day,x,y\n007,a,2020-01-31,1,2\n008,b,2020-03-01,0,3\n010,,2021-05-09,4,\n"


def read_exported_lines():
    return Path("prepared.csv").read_text().splitlines()


def test_new_column_has_the_kind_of_its_expression():
    derived = {
        "later": "day + 1",
        "days": "day - min(day)",
        "first": "min(where(x < 4, day, NA))",
        "big": "y > 2",
        "size": 'where(x > 0, "some", "none")',
        "g": 'coalesce(g, "=other")',
        "one": "cos(2 * pi)",
    }
    prepare_dataset(
        CSV_TEXT, {"derive": derived}, {"keep": "x != 1 or not big"}, {"keep": "days > 0"}, id="id"
    )
    assert read_exported_lines() == [
        "id,g,day,x,y,later,days,first,big,size,one",
        "008,b,2020-03-01,0,3,2020-03-02,30,2020-01-31,True,none,1",
        "010,'=other,2021-05-09,4,,2021-05-10,464,2020-01-31,,some,1",
    ]


def test_cut_keeps_its_order_and_date_parts_see_lags(data):
    steps = [{"derive": {"band": "cut(x, [9, 50])"}}]
    assert list(fit(data, "y ~ band", {"steps": steps}).estimates.values()) == pytest.approx(
        list(fit(data, "y ~ cut(x, [9, 50])").estimates.values())
    )
    panel = {"time": "day", "step": "row"}
    assert prepare_dataset(CSV_TEXT, {"derive": {"v": "month(lead(day))"}}, panel=panel).v[1] == 5


def test_long_ids_keep_their_digits_through_the_steps():
    ids = [2**62 + index for index in range(3)]
    table = pd.DataFrame({"id": ids, "y": [1, 2, 3]})
    assert prepare_dataset(table, {"keep": "y > 1"}, {"keep": f"id != {ids[2]}"}).id.tolist() == [
        ids[1]
    ]


def test_stacked_names_become_numbers_or_dates_only_if_they_all_are():
    step = {"stack": {"columns": "20*", "names": "t", "values": "v"}}
    next_step = {"derive": {"t": "t + 1"}}
    assert prepare_dataset("g,2001,2002\na,1,2\n", step, next_step).t.tolist() == [2002, 2003]
    assert prepare_dataset("g,2001-01-31,2002-01-31\na,1,2\n", step, next_step).t[0] == "2001-02-01"
    assert prepare_dataset("g,2001,2002,2003b\na,1,2,3\n", step).t.tolist() == [
        "2001",
        "2002",
        "2003b",
    ]


def test_row_of_labels_becomes_a_column_of_labels():
    numbers = "".join(f"g{index},{index},{2 * index}.5\n" for index in range(30))
    step = {"transpose": {"names": "gene", "into": "sample"}}
    actual = prepare_dataset(f"gene,s1,s2\nfirst,1,2\ngroup,sick,well\n{numbers}", step)
    assert actual.group.tolist() == ["sick", "well"] and actual.g3.tolist() == [3, 6.5]


def test_dataset_from_another_starts_with_its_complete_rows(data):
    raw = {"source": data, "drop_missing": True, "panel": {"time": "t"}}
    results = gramfit.fit("y ~ lag(x)", {"from": "raw"}, datasets={"raw": raw})
    times = set(data.dropna().t)
    assert results.metrics.n.item() == sum(time - 1 in times for time in times)


def test_invalid_cell_fails_only_models_that_use_it(data):
    text = data.astype({"x": object})
    text.loc[100, "x"] = "oops"
    steps = [
        {"derive": {"double": "2 * x", "root": "sqrt(v)"}},
        {"keep": "t != 1000 and fold >= 0 and w > 0.21"},
    ]
    assert fit(text, "y ~ w", {"steps": steps}).metric.n == (data.w > 0.21).sum()
    assert fit(text, "y ~ root", {"steps": steps}, where="v >= 0").metric.n > 50
    with pytest.raises(GramfitError, match=r"line 102.*'oops'"):
        fit(text, "y ~ double", {"steps": steps})
    with pytest.raises(GramfitError, match=r"'root'.*no finite number"):
        fit(text, "y ~ root", {"steps": steps})
    with pytest.raises(GramfitError, match=r"step 1.*line 102.*'oops'"):
        fit(text, "y ~ w", {"steps": [{"derive": {"m": "mean(x)"}}]})


def test_totals_row_is_not_summarized():
    table = pd.DataFrame({"g": list("abcdef"), "x": np.arange(6.0) + 3, "y": np.arange(6) ** 2})
    table.loc[6] = ["Total", table.x.sum(), table.y.sum()]
    share = {"derive": {"share": "x / sum(x)"}}
    with pytest.raises(GramfitError, match="total"):
        prepare_dataset(table, {"keep": "y > 0 or x > 0"}, share)
    assert prepare_dataset(table, {"keep": 'g != "Total"'}, share).share.sum() == pytest.approx(1)


def make_join_step(by="g"):
    return {"join": {"dataset": "other", "by": by}}


def make_collapse_step(text):
    return {"collapse": {"by": "g", "columns": {"v": text}}}


@pytest.mark.parametrize(
    ("step", "other_data", "message"),
    [
        (
            make_join_step(),
            "g,v\na,1\nb,2\na,3\n",
            r"step 1 \(join\).*'g' at .*line 2.*«a».*more than once",
        ),
        (make_join_step(), "g,X\na,1\n", "both datasets have 'X': 'data' and 'other'"),
        (make_join_step(), "g,v\na,1\nA,2\n", "dataset 'other': other.csv, line .*letter case"),
        (make_join_step(), "g,v\n1,1\n", "'g' is a category, but.*is a number"),
        (
            make_join_step(),
            "g,v\nA,1\n",
            "no row has a match.*'g' at d.csv, line 2.*'g' at .*line 2",
        ),
        (make_join_step("h"), "g,v\na,1\n", "no column 'h'"),
        ({"join": {"dataset": "othr", "by": "g"}}, "", "step 1.*Did you mean 'other'"),
        ({"join": {"dataset": "data", "by": "g"}}, "", "step 1.*data needs data"),
        ({"derive": {"v": "xx + 1"}}, "", r"step 1 \(derive\): v: .*no column 'xx'"),
        ({"derive": {"v": "lag(x)"}}, "", "needs a `panel`"),
        ({"derive": {"v": "__import__('os')"}}, "", "not allowed"),
        ({"derive": {"v": "max(x, y)"}}, "", r"maximum\(a, b\)"),
        ({"derive": {"v": "quantile(x, 99)"}}, "", "between 0 and 1"),
        ({"derive": {"v": "mean(g)"}}, "", "holds labels"),
        ({"derive": {"v": "count(x > 1)"}}, "", r"use sum\(\)"),
        ({"derive": {"v": 'where(x > 0, "a", 1)'}}, "", "cannot mix"),
        ({"derive": {"v": "scale(x)"}}, "", "only be used in a formula"),
        ({"keep": "x"}, "", "true or false"),
        ({"keep": "x > 9"}, "", "no row"),
        ({"keep": "x > 0", "derive": {"v": "1"}}, "", "exactly one of"),
        (make_collapse_step("x"), "", r"such as mean\(x\)"),
        (make_collapse_step("sum(x - mean(x))"), "", "needs by="),
        ({"stack": {"columns": "q*", "names": "n", "values": "v"}}, "", "matches none"),
        ({"stack": {"columns": ["x", "g"], "names": "n", "values": "v"}}, "", "one kind"),
        ({"stack": {"columns": "x", "names": "n", "values": "y"}}, "", "two columns named 'y'"),
        ({"transpose": {"names": "id", "into": "n"}}, "", "row of text among numbers"),
        ({"transpose": {"names": "g", "into": "n", "columns": "x"}}, "", "line 4.*no 'g'"),
    ],
)
def test_step_errors_name_their_location(step, other_data, message):
    with pytest.raises(GramfitError, match=message):
        prepare_dataset(CSV_TEXT, step, others={"other": other_data or "g,v\na,1\n"})


def write_labeled_stata(file_name, first_code, **columns):
    labels = dict(enumerate(["low", "mid", "high"], first_code))
    table = pd.DataFrame(columns)
    value_labels = {column: labels for column in table if column.startswith("g")}
    table.to_stata(
        file_name, write_index=False, value_labels=value_labels, variable_labels={"y": "Income"}
    )
    return Path(file_name).read_bytes()


def test_value_labels_pass_through_the_steps():
    wide = write_labeled_stata("a.dta", 1, g1=[1, 2, 3], g2=[3, 3, 1], y=[1.0, 2, 4])
    steps = {"stack": {"columns": "g*", "names": "t", "values": "g"}}, {"keep": 'g != "mid"'}
    assert prepare_dataset(wide, *steps).g.tolist() == ["low", "high", "high", "high", "low"]
    other_data = write_labeled_stata("b.dta", 0, g1=[0, 1, 2], y=[0.0, 0, 0])
    with pytest.raises(GramfitError, match="disagree on the key 'g1'"):
        prepare_dataset(wide, make_join_step(["g1", "y"]), others={"other": other_data})
