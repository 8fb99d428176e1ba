"""Which terms a regression table shows, and how it writes their numbers."""

import pytest

from gramfit.errors import ConfigError
from harness import fit
from papers import build_publication_table, index_rows_by_label


def list_term_labels(table):
    return [row[0].text for row in table.body if row[0].text]


def test_columns_named_as_ratios_keep_their_own_rows(data):
    data = data.rename(columns={"x": "C:N", "w": "N:C"})[["y", "C:N", "N:C"]]
    for options in ({"formula": "y ~ ."}, {"formula": "y ~ $r", "grid": {"r": ["`C:N`", "`N:C`"]}}):
        assert list_term_labels(build_publication_table(fit(data, **options))) == [
            "Intercept",
            "C:N",
            "N:C",
        ]


def test_spellings_share_a_row_but_other_references_do_not(data):
    specs = {
        "a": {},
        "b": {"formula": "y ~ z * x + I(w ** 2) + C(g) + offset(x)"},
        "c": {"formula": "y ~ C(g, ref='c')"},
    }
    results = fit(data, "y ~ x * z + I(w^2) + g", specs=specs)
    rows = index_rows_by_label(build_publication_table(results, labels={"g": "G"}))
    for term in ("x:z", "I(w ^ 2)", "G: b (against a)"):
        assert rows[term][0] == rows[term][1] != "" == rows[term][2]
    assert rows["G: b (against c)"][:2] == ["", ""]
    assert rows["Offset"] == ["", "offset(x)", ""]


def test_keep_and_drop_take_spellings_terms_and_patterns(data):
    results = fit(data, "y ~ x * z + I(w**2) + C(g) + h")
    assert list_term_labels(build_publication_table(results, keep=["z:x", "I(w^2)", "g"])) == [
        "x:z", "I(w ** 2)", "C(g)[T.b]", "C(g)[T.c]",
    ]  # fmt: skip
    assert list_term_labels(build_publication_table(results, drop=["C(g)[*", "I*", "h"])) == [
        "x",
        "z",
        "x:z",
    ]
    assert list_term_labels(build_publication_table(results, keep="x*", drop="*:*")) == ["x"]
    with pytest.raises(ConfigError, match=r"`drop`: .* 'reg\*'"):
        build_publication_table(results, drop="reg*")


def test_each_statistic_is_formatted_with_significance_stars(data):
    results = fit(data, "y ~ x + w", confidence=0.9)
    w = results.coefficients.iloc[2]
    expected = {
        "std_error": f"({w.std_error:.3f})",
        "t": f"({w.statistic:.2f})",
        "p": f"({w.p_value:.3f})",
        "interval": f"[{w.conf_low:.3f}, {w.conf_high:.3f}]",
    }
    levels = [float(w.p_value / 2), float((1 + w.p_value) / 2)]
    for statistic, text in expected.items():
        rows = index_rows_by_label(
            table := build_publication_table(results, statistic=statistic, stars=levels)
        )
        assert rows["w"] + rows["under w"] == [f"{w.estimate:.3f}*", text]
        assert rows["x"][0].endswith("**")
    assert "(90%)" in table.notes[0] and table.notes[-1].startswith(f"* p < {levels[1]:g}, ** p")


def test_small_numbers_get_more_decimals_and_an_aliased_term_a_dash(data):
    results = fit(data.assign(big=data.x * 1000), "y ~ big + x")
    rows, big = (
        index_rows_by_label(table := build_publication_table(results)),
        results.coefficients.iloc[1],
    )
    assert rows["big"] + rows["under big"] == [f"{big.estimate:.6f}", f"({big.std_error:.6f})"]
    assert rows["x"] == ["–"] and "In (1), collinearity leaves no estimate of x." in table.notes


def test_variable_labels_are_the_default_labels(data):
    def get_labels(variable_labels, **configured_labels):
        coded = data[["x", "y"]].assign(g=data.fold % 3 + 1)
        regions = {"g": {1: "West", 2: "East", 3: "Centre"}}
        coded.to_stata("d.dta", value_labels=regions, variable_labels=variable_labels)
        table = build_publication_table(
            fit(None, "y ~ x + C(g)", {"source": "d.dta"}), labels=configured_labels
        )
        return [table.header[1][1].text, *list_term_labels(table)[1:]]

    default_labels = {"y": "Wage", "x": "Age", "g": "Region"}
    assert get_labels(default_labels) == ["Wage", "Age", "Region: East", "Region: Centre"]
    assert get_labels(default_labels, x="Years")[1] == "Years"
    assert get_labels({"y": "Imputed", "x": "Imputed"})[:2] == ["y", "x"]
