"""Syntax from R, Stata and pandas gets a hint with gramfit's equivalent, or "not supported"."""

import pytest

import gramfit
from gramfit.errors import GramfitError
from gramfit.inference.hypotheses import find_term
from harness import fit

TERM_HINTS = {
    "factor(g)": "Write C(g).",
    "as.factor(g)": "Write C(g).",
    "relevel(factor(g), ref='b')": "Write C(g, ref='b').",
    "ln(x)": "Write log(x).",
    "log(x, base=10)": "Write log10(x).",
    "ifelse(x > 1, z, 0)": "Write where(x > 1, z, 0).",
    "pmax(x, 0)": "Write maximum(x, 0).",
    "max(x, 0)": "Write maximum(x, 0).",
    "is.na(z)": "Write isna(z).",
    "logit(w)": "Write log(w / (1 - w)).",
    "cut(x, c(1, 2))": "Write [1, 2].",
    "cut(x, [-Inf, 1, Inf])": "are open without it",
    "poly(x, 2, raw=T)": "Write True.",
    "cut(x, [1], right=FALSE)": "closed on the right",
    "ns(x, Boundary.knots=[1, 2])": "lower_bound=",
    "splines::ns(x, 2)": "without its package",
    "df$x": "without its table",
    "I(t %% 2)": "Write % for",
    "Error(block/plot)": "Write (1 | block / plot).",
    "lo(x)": "not supported",
    "rank(x)": "not supported",
    "as.logical(x)": "not supported",
    "i.firm": "Write C(firm).",
    "ib3.firm": "Write C(firm, ref=3).",
    "c.x": "Write x.",
    "c.x#c.z": "Write x:z.",
    "c.x##c.x": "Write x + I(x ** 2).",
    "firm##c.x": "Write C(firm) * x.",
    "L.x": "Write lag(x, 1). It needs `panel",
    "L2.D.x": "Write lag(diff(x), 2).",
    "F.x": "Write lead(x, 1).",
    "L(1/3).x": "lag(x, 1) + lag(x, 2)",
    "I(x[_n-1])": "lag(x, k)",
    "x, robust": "vcov: HC1",
    "x [pw=w]": "{sampling: w}",
    "x.shift()": "Write lag(x, 1).",
    "log(x).shift(-2)": "Write lead(log(x), 2).",
    "x.diff()": "Write diff(x).",
    "I(x - x.mean())": "Write mean(x). Summaries work only in a dataset's `steps`",
    "x.rolling(3).mean()": "not supported",
    "z.fillna(0)": "Write coalesce(z, 0).",
    "t.dt.month": "Write month(t).",
    "pd.cut(x, 3)": "Write cut(x, [10, 50])",
    "np.power(x, 2)": "Write I(x ** 2).",
}
FOREIGN_SYNTAX_CASES = [
    *((f"y ~ {terms}", {}, message) for terms, message in TERM_HINTS.items()),
    ("cbind(y, z) ~ x", {}, "Write y + z."),
    ("y ~ x", {"where": "g %in% c('a', 'b')"}, 'Write x in ["a", "b"].'),
    ("y ~ x", {"where": "g.isin(['a'])"}, "Write g in ['a']."),
    ("y ~ x", {"where": "inlist(t, 1, 2)"}, "Write t in [1, 2]."),
    ("y ~ x", {"where": "z != ."}, "isna(x)"),
    ("y ~ x", {"vcov": "robust"}, "Write `vcov: HC1`"),
    ("y ~ x", {"vcov": "~firm"}, "{cluster: firm}"),
    ("y ~ x", {"vcov": "HC4"}, "not supported"),
    ("y ~ x", {"cluster": "firm"}, "{cluster: firm}"),
]


@pytest.mark.parametrize(("formula", "options", "message"), FOREIGN_SYNTAX_CASES)
def test_foreign_syntax_gets_a_hint_and_no_spelling_suggestion(data, formula, options, message):
    with pytest.raises(GramfitError) as error_info:
        gramfit.fit(formula, data, **options)
    assert message in str(error_info.value)
    assert "Did you mean" not in str(error_info.value)


def test_column_name_may_resemble_foreign_syntax(data):
    renamed = data.rename(columns={"x": "i.married", "z": "L.x", "v": "factor"})
    terms = ["i.married", "log(L.x)", "factor"]
    assert list(fit(renamed, f"y ~ {' + '.join(terms)}").estimates)[1:] == terms


def test_all_unknown_columns_are_reported_together(data):
    with pytest.raises(GramfitError, match=r"C\(firm\).*\n.*'yeer'"):
        fit(data, "y ~ i.firm + x + yeer")


def test_interaction_is_named_as_written_and_found_in_either_order(data):
    tests = {"as written": "`h[T.south]:x` = 0", "turned": "`X:h[T.south]` = 0"}
    results = fit(data, "y ~ x + h + h:x", hypotheses=tests)
    assert list(results.hypotheses.estimate) == [results.estimates["h[T.south]:x"]] * 2
    assert find_term("b[T.2:15]:a[T.1:30]", ["a[T.1:15]:b[T.2:30]", "a[T.1:30]:b[T.2:15]"]) == 1
