"""Ambiguous input is rejected, with an error that names the setting that resolves it."""

import io

import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit


def join_lines(header, *rows):
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("row", "read"),
    [
        ('"{n}"\t{y}\t{x}\t', {}),
        ('"{y}"\t{y}\t{x}\t', {}),
        ('"car {n}"\t{y}\t{x}\t"ok"', {}),
        ("car {n}\t{y}\t{x}\tok", {}),
        ('"car {n}"\t{y}\t{x}\t', {"row_names": True}),
        ("{n}\t{y}\t{x}\t", {"row_names": True}),
    ],
)
def test_row_names_do_not_shift_columns(row, read):
    rows = (row.format(n=n, x=n * n, y=5 + 2 * n * n) for n in range(1, 6))
    content = join_lines('"y"\t"x"\t"remark"', *rows)
    actual = fit(content, "y ~ x", {"read": read}).estimates
    assert actual == pytest.approx({"Intercept": 5, "x": 2})
    if read:
        with pytest.raises(GramfitError, match=r"read\.row_names"):
            fit(content, "y ~ x")


def test_id_column_with_trailing_separator_is_not_row_names():
    assert fit("id,y\n1,4,\n2,6,\n3,8,\n", "y ~ id").estimates["id"] == pytest.approx(2)


SAMPLES = ["1,1,3.5", "2,2,4.1", "3,4,7.9", "4,5,8.3", "5,8,13.2"]


@pytest.mark.parametrize("prefix", ["", "s"])
@pytest.mark.parametrize(
    "ending",
    [
        ["Average,4,7.4", "StdDev,2.74,3.9"],
        ["SD,2.7,3.9"],
        ["Min,1,3.5", "Max,8,13.2", "Count,5,5"],
        ["Median:,4,7.9"],
    ],
)
def test_summary_rows_are_rejected(prefix, ending):
    content = join_lines("sample,x,y", *(prefix + row for row in SAMPLES), *ending)
    with pytest.raises(GramfitError, match=r"line 7.*summary"):
        fit(content, "y ~ x")
    with pytest.raises(GramfitError, match=r"row 6.*summary"):
        gramfit.fit("y ~ x", pd.read_csv(io.StringIO(content)))
    assert fit(content, "y ~ x", {"types": {"sample": "category"}}).metric.n == 5 + len(ending)


@pytest.mark.parametrize("level", ["average", "all", "max", "SD"])
def test_level_named_like_statistic_is_data(level):
    rows = [f"{g},{x},{x * x + len(g)}" for g in ("good", level) for x in (1, 2, 3)]
    assert fit(join_lines("g,x,y", *rows), "y ~ x + g").metric.n == 6
    single_occurrence = join_lines("g,x,y", *(f"s{row}" for row in SAMPLES), f"{level},3,6.2")
    assert fit(single_occurrence, "y ~ x").metric.n == 6


@pytest.mark.parametrize("code", [-9, -99, -9.99, -999.9, -9999, -88])
def test_repeated_missing_code_is_rejected(code):
    frame = pl.DataFrame({"x": [1.0, code, 0, 4, code, 6], "y": [1, 5, 2, 4, 3, 9]})
    frame.cast({"x": pl.Float32}).write_parquet(float32_parquet := io.BytesIO())
    message = rf"row 2.*read\.missing: \{{x: \[{code}\]\}}"
    with pytest.raises(GramfitError, match=message):
        gramfit.fit("y ~ x", frame)
    for content in frame.write_csv(), float32_parquet.getvalue():
        with pytest.raises(GramfitError, match=message):
            fit(content, "y ~ x")
        assert fit(content, "y ~ x", {"read": {"missing": ["NA", code]}}).metric.n == 4
        assert fit(content, "y ~ x", {"types": {"x": "number"}}).metric.n == 6
        assert fit(content, "y ~ 1").metric.n == 6


@pytest.mark.parametrize("x", [[-9, -9, -8, 0, 1], [-9, 2, 3, 0, 1], [-5, -5, 3, 0, 1]])
def test_other_negative_numbers_are_values(x):
    assert fit(pd.DataFrame({"x": x, "y": [1, 4, 2, 8, 5]}), "y ~ x").metric.n == 5


@pytest.mark.parametrize("read", [{}, {"date_format": "%d/%m/%y"}])
def test_ambiguous_two_digit_years_require_first_year(read):
    content = join_lines("born,y", "25/03/29,1", "25/03/41,2", "25/03/68,4", "25/03/99,8")
    with pytest.raises(GramfitError, match=r"'25/03/41'.*read\.first_year"):
        fit(content, "y ~ born", {"read": read})
    for first_year, total in (1920, 15), (1930, 14), (1950, 12):
        settings = {"read": read | {"first_year": first_year}}
        actual = fit(content, "y ~ 1", settings, where='born < "2000-01-01"')
        assert actual.estimates["Intercept"] * actual.metric.n == pytest.approx(total)


def test_unambiguous_years_need_no_setting():
    content = join_lines("day,y", "25/03/39,1", "25/03/69,2", "25/03/2050,4", "25/03/24,8")
    assert fit(content, "y ~ 1", where='day > "2000-01-01"').metric.n == 3


@pytest.mark.parametrize(
    "content",
    [
        "x\ty\n1.200\t1\n2.400\t2\n3.600\t3\n",
        "x|y\n1.200|1\n2.400|2\n3.600|3\n",
        'x,y\n"1,200",1\n"2,400",2\n"3,600",3\n',
    ],
)
def test_ambiguous_thousands_separator_requires_decimal(content):
    with pytest.raises(GramfitError, match=r"'1.200'.*read\.decimal"):
        fit(content, "y ~ x")
    slopes = [fit(content, "y ~ x", {"read": {"decimal": mark}}).estimates["x"] for mark in ".,"]
    assert sorted(slopes) == pytest.approx([1 / 1200, 1 / 1.2])


@pytest.mark.parametrize("y", ["2.5", "2"])
def test_commas_are_rejected_when_other_columns_have_points(y):
    content = join_lines("x,y", '"1,2",1.5', f'"2,3",{y}', '"1,3",4', "2,7")
    with pytest.raises(GramfitError, match=r"'1,2' is not a number.*category.*read\.decimal"):
        fit(content, "y ~ x")
    assert "x[T.2,3]" in fit(content, "y ~ x", {"types": {"x": "category"}}).estimates


@pytest.mark.parametrize("separator", "\t,")
def test_hundreds_mixed_with_possible_thousands_are_rejected(separator):
    content = join_lines("x,y", "950,9.5", "1.000,10", "1.050,10.5").replace(",", separator)
    with pytest.raises(GramfitError, match=r"line 3.*'1.000'.*read\.decimal"):
        fit(content, "y ~ x")
    assert fit(content, "x ~ 1", {"read": {"decimal": ","}}).estimates == {"Intercept": 1000}
    for other in "950.000", "0.950", "9.5":
        assert fit(content.replace("950", other), "y ~ x").metric.n == 3


@pytest.mark.parametrize(("first", "second"), [("3.1", "3.10"), ("07", "7")])
@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ C(k)", {}),
        ("y ~ 1", {"by": "k"}),
        ("y ~ x | k", {}),
        ("y ~ x", {"vcov": {"cluster": "k"}}),
    ],
)
def test_two_formats_of_one_label_are_rejected(first, second, formula, keys):
    codes = [first, second, "4"] * 3
    content = join_lines("k,x,y", *(f"{k},{x},{x * x}" for x, k in enumerate(codes)))
    with pytest.raises(GramfitError, match=f"'{first}' and '{second}'.*types"):
        fit(content, formula, **keys)
    assert fit(content, "y ~ k").metric.n == 9
    for kind, levels in ("category", 3), ("number", 2):
        assert len(fit(content, "y ~ C(k)", {"types": {"k": kind}}).estimates) == levels


def test_integer_levels_merge_regardless_of_trailing_zeros():
    content = join_lines("k,y", "7,1", "7.0,2", "7.00,3", "8.5,4")
    assert fit(content, "y ~ C(k)").estimates == pytest.approx({"Intercept": 2, "C(k)[T.8.5]": 2})
