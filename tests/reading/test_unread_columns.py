"""A large file's columns are parsed on first access, with the same values as in a full parse."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gramfit.api.sources import DatasetSource
from gramfit.data import tuning
from gramfit.errors import GramfitError
from gramfit.fitting.driver import fit_model
from gramfit.reading import lazy_loading
from gramfit.reading.column_projection import extract_column_patterns, find_unprojected_indices
from gramfit.tables.main_tables import build_main_tables
from harness import fit


@pytest.fixture(autouse=True, params=["narrow", "wide"])
def simulate_large_file(request, monkeypatch):
    monkeypatch.setattr(tuning, "WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", 600)
    monkeypatch.setattr(tuning, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(tuning, "PARQUET_CHUNK_CELLS", 1000)
    monkeypatch.setattr(tuning, "WIDE_COLUMNS", 1 if request.param == "wide" else 500)


@pytest.fixture
def reread_sources(monkeypatch):
    """Record the source of each file that is read again."""
    sources, ingest = [], lazy_loading.ingest_file
    monkeypatch.setattr(
        lazy_loading, "ingest_file", lambda *args: sources.append(args[1]) or ingest(*args)
    )
    return sources


def read_table(source, projected_columns, **keys):
    return DatasetSource.from_argument(source, keys).read("d", {}, projected_columns)


def fit_coefficients(table, formula):
    model = fit_model("m", {"dataset": "d", "formula": formula}, {"d": table})
    return build_main_tables(model, ("coefficients",))["coefficients"]


def test_model_settings_determine_projected_columns():
    names = ["Y", "x 1", "rs1", "RS2", "firm", "a.b", "unused", "x"]
    model = {"formula": "y ~ log(`X 1`) + a.b + $s", "grid": {"s": {"columns": "rs*"}}}
    assert find_unprojected_indices(
        names, extract_column_patterns(model | {"vcov": {"cluster": ["firm"]}})
    ) == {6, 7}
    assert find_unprojected_indices(
        names, extract_column_patterns({"formula": "y ~ columns('rs?') + x*firm"})
    ) == {1, 5, 6}
    assert not find_unprojected_indices(names, extract_column_patterns({"formula": "y ~ . - x"}))
    assert not find_unprojected_indices(names, extract_column_patterns({"drop_missing": True}))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"drop_missing": True},
        {"steps": [{"keep": "x > 45"}, {"derive": {"z": "2 * z", "k": "h"}}, {"keep": "y > 20"}]},
    ],
)
def test_lazily_loaded_columns_give_same_fit(data, keys):
    data[:150].to_csv("a.csv", index=False)
    pl.DataFrame(data[150:].iloc[:, ::-1].to_dict("list")).write_parquet("b.parquet")
    files = ["a.csv", "b.parquet"]
    for formula in "y ~ Z + g + C(year)", "y ~ .":
        lazy_table, full_table = read_table(files, {"y"}, **keys), read_table(files, {"*"}, **keys)
        assert "year" in lazy_table.unread_columns and not full_table.unread_columns
        actual, expected = (
            fit_coefficients(lazy_table, formula),
            fit_coefficients(full_table, formula),
        )
        assert actual["term"].equals(expected["term"])
        np.testing.assert_allclose(actual["estimate"], expected["estimate"], rtol=1e-9)


def test_one_extra_pass_loads_all_requested_columns(data, reread_sources):
    data.to_csv("d.csv", index=False)
    table = read_table("d.csv", {"y", "x"})
    fit_coefficients(table, "y ~ x")
    with pytest.raises(GramfitError, match="Did you mean 'copies'"):
        table.find_column("copys")
    assert table.list_nonempty_names() == list(data) and not reread_sources
    table.requested_columns.update(["z", "G"])
    fit_coefficients(table, "y ~ z + g")
    assert reread_sources == ["d.csv"]


def test_file_changed_between_passes_is_rejected(data):
    data.to_csv("d.csv", index=False)
    table = read_table("d.csv", {"y"})
    data[::-1].to_csv("d.csv", index=False)
    with pytest.raises(GramfitError, match=r"d\.csv changed"):
        fit_coefficients(table, "y ~ year")


@pytest.mark.parametrize("rows", [["1,2,3"], ["1,2,3,4,5"], ["1,2,3,4,5", "1,2,3"], ['1,"2,3",4']])
def test_ragged_row_is_rejected_under_any_projection(rows):
    valid_rows = [f"{index},2,3,4" for index in range(200)]
    Path("d.csv").write_text("\n".join(["y,a,b,c", *valid_rows, *rows, *valid_rows, ""]))
    with pytest.raises(GramfitError, match="line 202: the header has 4 fields"):
        read_table("d.csv", {"y"})


def test_row_is_empty_only_if_all_columns_are_empty():
    valid_rows = [f"{index},2,a" for index in range(200)]
    Path("d.csv").write_text("\n".join(["y,a,b", *valid_rows, ",5,", ",,", "", *valid_rows, ""]))
    table = read_table("d.csv", {"y"})
    assert table.row_count == 401 and table.format_location(400) == "d.csv, line 404 (row 401)"


@pytest.mark.parametrize(("label", "index"), [("Total", 3000), ("Total", 1777), ("", 3000)])
def test_total_is_detected_through_unused_columns(label, index):
    rng = np.random.default_rng(5)
    rows = pd.DataFrame(rng.integers(1, 9, (3000, 3)), columns=["y", "x", "z"]).assign(g="a")
    total = pd.DataFrame([[*rows[["y", "x", "z"]].sum(), label]], columns=rows.columns)
    pd.concat([rows[:index], total, rows[index:]]).to_csv("d.csv", index=False)
    with pytest.raises(GramfitError, match=f"line {index + 2} .*looks like a total"):
        fit_coefficients(read_table("d.csv", {"y"}), "y ~ 1")


def make_shops(label, total_index=3000):
    """Return rows with a total of `sales` and `staff`, in which `margin` and `age` are means."""
    rng = np.random.default_rng(5)
    columns = ["margin", "age", "sales", "staff"]
    rows = pd.DataFrame(rng.integers(1, 9, (3000, 4)), columns=columns).astype(float)
    total = [4.0, 5.0 if label else np.nan, *rows[["sales", "staff"]].sum()]
    total_row = pd.DataFrame([total], columns=columns).assign(shop=label)
    rows["shop"] = "a"
    return pd.concat([rows[:total_index], total_row, rows[total_index:]])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("label", "total_index"),
    [("Total", 1777), (" all shops", 1778), ("North total", 1779), ("Sum", 3000), ("", 3000)],
)
def test_totals_do_not_depend_on_the_columns_of_the_first_pass(label, total_index, suffix):
    shops = make_shops(label, total_index)
    if suffix == "csv":
        shops.to_csv("d.csv", index=False)
    else:
        pl.DataFrame(shops.to_dict("list")).write_parquet("d.parquet")
    with pytest.raises(GramfitError, match=f"row {total_index + 1}.*looks like a total"):
        fit_coefficients(read_table(f"d.{suffix}", {"margin", "age"}), "sales ~ staff")


def test_statistic_row_is_detected_through_unread_columns():
    shops = make_shops("SD")
    shops.iloc[-1, :4] = [np.nan, np.nan, *shops[["sales", "staff"]][:-1].std()]
    shops.to_csv("d.csv", index=False)
    with pytest.raises(GramfitError, match=r"row 3001.*summary"):
        fit_coefficients(read_table("d.csv", {"margin", "age"}), "sales ~ staff")


def test_total_is_detected_in_one_of_two_files():
    make_shops("Total", 1777).to_csv("a.csv", index=False)
    make_shops("Total")[:-1].to_csv("b.csv", index=False)
    with pytest.raises(GramfitError, match=r"a\.csv, line 1779.*looks like a total"):
        fit_coefficients(read_table(["b.csv", "a.csv"], {"margin", "age"}), "sales ~ staff")


def test_total_detection_needs_no_extra_pass(data, reread_sources):
    data.assign(smoker=["Y", "N"] * 120, size="small").to_csv("d.csv", index=False)
    table = read_table("d.csv", {"y", "g"})
    fit_coefficients(table, "y ~ g")
    assert {"size", "year"} <= table.unread_columns.keys() and not reread_sources


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x$i", {4, 5}),
        ("y ~ log(x${i}) * `z $k`", {5}),
        ("y ~ columns('x[1-2]')", {3, 4, 5}),
        ("y ~ $i*x1", {2, 3, 4, 5}),
    ],
)
def test_placeholders_and_ranges_match_columns(formula, expected):
    names = ["y", "x1", "x2", "x3", "z 1", "unused"]
    assert (
        find_unprojected_indices(names, extract_column_patterns({"formula": formula})) == expected
    )


@pytest.mark.slow
def test_formats_of_similar_columns_are_checked_in_one_pass(reread_sources):
    rng = np.random.default_rng(2)
    snps = pd.DataFrame(rng.integers(0, 3, (300, 20))).add_prefix("s").astype(float)
    snps = snps.astype(str).assign(y=rng.normal(size=300))
    snps.loc[299, "s19"] = "01"
    snps.to_csv("d.csv", index=False)
    table = read_table("d.csv", {"*"})
    for index in range(19):
        assert len(fit_coefficients(table, f"y ~ C(s{index})")) == 3
    with pytest.raises(GramfitError, match="has both '01' and '1'"):
        fit_coefficients(table, "y ~ C(s19)")
    assert reread_sources == ["d.csv"]


@pytest.mark.parametrize("row_count", [4, 400])
@pytest.mark.parametrize(("first", "second"), [("250.1", "250.10"), ("7", "07")])
def test_two_label_formats_are_detected_in_stacked_columns(first, second, row_count):
    content = "y,dx1,dx2\n" + f"1,{first},{second}\n2,9,9\n" * (row_count // 2)
    dataset = {"steps": [{"stack": {"columns": "dx?", "names": "slot", "values": "dx"}}]}
    with pytest.raises(GramfitError, match="dx1: category, dx2: category"):
        fit(content, "y ~ C(dx)", dataset)
    for kind, level_count in ("category", 3), ("number", 2):
        types = {"types": {"dx1": kind, "dx2": kind}}
        assert len(fit(content, "y ~ C(dx)", dataset | types).estimates) == level_count


def make_csv_with_tail(early, last, separator=","):
    cells = [*early * 400, *last]
    rows = (f"{index % 7}.5{separator}{cell}\n" for index, cell in enumerate(cells))
    return f"y{separator}x\n" + "".join(rows)


@pytest.mark.parametrize(
    ("early", "last"),
    [(["3.1", "3.2"], ["3.10"]), (["3.10", "3.25"], ["3.1"]), (["7", "8"], ["07"])],
)
def test_two_label_formats_are_detected_in_any_chunk(early, last):
    with pytest.raises(GramfitError, match="used as labels, but has both") as error_info:
        fit(make_csv_with_tail(early, last), "y ~ C(x)")
    assert repr(early[0]) in str(error_info.value) and repr(last[0]) in str(error_info.value)
    assert fit(make_csv_with_tail(early, last), "y ~ x").metric.n == 801


def test_two_label_formats_are_detected_across_files():
    Path("a.csv").write_text("y,x\n1,3.1\n2,3.2\n")
    Path("b.csv").write_text("y,x\n1,3.10\n2,3.25\n")
    with pytest.raises(GramfitError, match=r"both '3\.1' and '3\.10'"):
        fit(None, "y ~ C(x)", {"source": "?.csv"})


def test_integer_labels_need_no_extra_pass(reread_sources):
    assert len(fit(make_csv_with_tail(["7", "-8", "0", ""], ["120"]), "y ~ C(x)").estimates) == 4
    assert not reread_sources
    assert len(fit(make_csv_with_tail(["7", "8"], ["7.0"]), "y ~ C(x)").estimates) == 2


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    ("early", "last"), [(["950", "12"], ["1.000"]), (["1.000", "2.125"], ["950"])]
)
def test_ambiguous_thousands_separator_is_detected_in_any_chunk(early, last, separator):
    with pytest.raises(GramfitError, match=r"'1.000'.*read\.decimal"):
        fit(make_csv_with_tail(early, last, separator), "y ~ x")
    assert fit(make_csv_with_tail(early, [*last, "0.5"], separator), "y ~ x").metric.n == 802


def test_millions_of_empty_lines_are_rejected_early(monkeypatch):
    monkeypatch.setattr(tuning, "CHUNK_BYTES", 1 << 20)
    Path("d.gz").write_bytes(gzip.compress(b"y,x\n1,2\n2,3\n" + b"\n" * 30_000_000 + b"3,5\n", 1))
    with pytest.raises(GramfitError, match=r"first 2,\d+,\d+ lines are nearly all empty"):
        read_table("d.gz", {"y"})
