"""Error hints that translate R, Stata and pandas syntax, or say that it has no equivalent.

Suggesting a similar name would mislead: `married` for `i.married` would fit a code as a number.
"""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

from gramfit.formula.functions import AGGREGATE_FUNCTIONS, DATE_PARTS, FUNCTIONS

_PANEL_HINT = " It needs `panel: {unit: ..., time: ...}` on the dataset."
_AGGREGATE_HINT = " Summaries work only in a dataset's `steps`, such as `derive`, and take by=."
_MODULE_PREFIXES = ("pd.", "pandas.", "math.", "base.", "stats.")


def _split_keys(table: Mapping[str, str]) -> dict[str, str]:
    return {name: text for names, text in table.items() for name in names.split()}


# {0} is the first argument, or a method's object; {all} is all of them, and {rest} the others.
_CALL_TEMPLATES = _split_keys(
    {
        "factor as.factor as_factor ordered as.character Categorical": "C({0})",
        "relevel fct_relevel": "C({0}, ref={1})",
        "ln": "log({0})",
        "ifelse if_else fifelse cond iif": "where({all})",
        "pmax fmax": "maximum({all})",
        "pmin fmin": "minimum({all})",
        "ceiling": "ceil({0})",
        "absolute fabs": "abs({0})",
        "power pow": "I({0} ** {1})",
        "square": "I({0} ** 2)",
        "mod": "I({0} % {1})",
        "logit qlogis": "log({0} / (1 - {0}))",
        "invlogit plogis expit": "I(1 / (1 + exp(-{0})))",
        "as.numeric as.double float": "I({0})",
        "standardize standardise zscore": "scale({0})",
        "is.na is.nan isnan isna isnull missing mi": "isna({0})",
        "notna notnull": "not isna({0})",
        "fillna fill_null replace_na nvl ifnull": "coalesce({all})",
        "isin is_in": "{0} in {1}",
        "inlist": "{0} in [{rest}]",
        "between inrange": "{1} <= {0} <= {2}",
        "c": "[{all}]",
        "cbind": "{sum}",
        "interaction": "{product}",
        "Error": "(1 | {0})",
        "mday": "day({0})",
        "cut": "cut({0}, [10, 50]), listing the inner breaks",
        "wday dow dayofweek weekdays": "weekday({0}), which runs from 1 on Monday to 7 on Sunday",
        "quarter": "ceil(month({0}) / 3)",
        "s rcs cr": "ns({0}, df=4) for a natural spline, which has no penalty",
        "std": "sd({0})",
        "ave avg average": "mean({0})",
    }
)
_BINOMIAL_HINT = "For a yes/no response, write `y ~ x` with `family: binomial`"
# Appended to a translation, where the call may also mean another kind of model.
_CALL_REMARKS = {
    "logit": f" {_BINOMIAL_HINT}.",
    "cbind": " For successes and failures, write `successes ~ x` with `family: binomial` and "
    "`trials: successes + failures`.",
}
_CALL_HINTS = _split_keys(
    {
        "probit": f"{_BINOMIAL_HINT} and `link: probit`.",
        "cloglog": f"{_BINOMIAL_HINT} and `link: cloglog`.",
        "lmer lme mixedlm": "Write the formula alone, as in `y ~ x + (1 | school)`.",
        "glmer glmmTMB": "Random terms, such as (1 | school), cannot be combined with a `family`.",
        "re random": "Write a random intercept as (1 | school), and a slope as (x | school).",
        "glm feglm": "Write the formula alone, with `family: binomial` or `family: poisson`.",
        "exposure": "Write offset(log(t)), with `family: poisson`.",
        "L l F f": "Write each lag or lead out, as in lag(x, 1) + lag(x, 2)." + _PANEL_HINT,
        "pct_change": "Write diff(x) / lag(x)." + _PANEL_HINT,
        "groupby transform": "Write lag(x), or a summary such as mean(x, by=g)." + _AGGREGATE_HINT,
        "rolling ewm expanding cumsum": "Moving and running summaries are not supported.",
        "astype": "Write C(x) for a category, or I(x) for a number.",
        "as.integer int trunc": "Write floor(x) or round(x). A condition is 0 or 1 already.",
        "as.Date to_datetime td": 'Write a date as "2020-01-31", or set `types: {x: date}`.',
        "case_when select": "Nest where(condition, a, b).",
        "qcut ntile xtile": "List the breaks, as in cut(x, [10, 50]).",
        "starts_with ends_with contains matches": 'For columns by name, write columns("reg*").',
        "cluster": "Write `vcov: {cluster: firm}` beside the formula.",
        "absorb fe": "Write fixed effects as `y ~ x | firm + year`.",
    }
)
_OPTION_HINTS = _split_keys(
    {
        "Boundary.knots": "Write lower_bound= and upper_bound=.",
        "intercept include_intercept": "That is not supported: the formula has the intercept.",
        "right include.lowest include_lowest": "Intervals are closed on the right, with open ends.",
        "bins": "Write breaks=, listing the inner ones.",
    }
)
_NAME_HINTS = _split_keys(
    {
        "T": "Write True.",
        "F": "Write False.",
        "_pi math.pi": "Write pi.",
        "_cons": "The intercept is there unless the formula has `0 +`.",
        "_n _N": "Row numbers are not supported.",
        "NaN nan np.nan pd.NA NULL NA_real_": "Write NA, or test for it with isna(x).",
        "Inf inf np.inf": "Infinity is not supported. The ends of cut() are open without it.",
    }
)
# Hints by regular expression, for text that does not parse.
_SYNTAX_HINTS = {
    r"%in%": 'Write x in ["a", "b"].',
    r"%/%": "Write // for integer division.",
    r"%%": "Write % for the remainder.",
    r"~=|<>": "Write != for not equal.",
    r"[=<>]\s*\.(?!\w)": "Test for a missing value with isna(x).",
    r"\w::\w": "Write a function without its package.",
    r"\[\s*_n\s*[-+]": "Write lag(x, k) or lead(x, k)." + _PANEL_HINT,
    r"\b(df|data|dat)\s*(\$\w|\[)": "Write a column's name alone, without its table.",
    r"\b[ic]\.\(": "Write each term out, as in C(a) + C(b).",
    r"\[\s*[afp]w(eight)?\s*=": "Set `weights: w`, or {sampling: w} or {frequency: w}.",
    r",\s*(robust\b|r$|vce\(|cluster\()": "Set `vcov: HC1` or `vcov: {cluster: firm}`.",
}
_STATA_TERM = re.compile(r"(?P<operator>[icLlFfDd]|ib|[LlFfDd](?=\d))(?P<number>\d*)\.(?P<rest>.+)")


def get_call_hint(name: str, arguments: Sequence[str], known_functions: Iterable[str]) -> str:
    """Return a hint for a call of `name`, which is not among `known_functions`."""
    if name.startswith(_MODULE_PREFIXES):
        name = name.partition(".")[2]
    elif name not in _CALL_TEMPLATES | _CALL_HINTS and "." in name:
        receiver, _, name = name.rpartition(".")
        if chained := re.search(r"\.(groupby|rolling|ewm|expanding)\(", receiver):
            return _CALL_HINTS[chained[1]]
        if receiver in ("as", "is") or receiver.endswith(".str"):
            return "It is not supported."
        arguments = [receiver, *arguments]
    if name in _CALL_HINTS:
        return _CALL_HINTS[name]
    if translation := _translate_call(name, [*arguments] or ["x"]):
        return _format_suggestion(translation) + _CALL_REMARKS.get(name, "")
    # Match only typos: transposed letters, or one letter more or fewer in a long name.
    anagrams = [
        candidate
        for candidate in known_functions
        if sorted(candidate.lower()) == sorted(name.lower())
    ]
    close_matches = anagrams or difflib.get_close_matches(
        name, list(known_functions), n=1, cutoff=0.85
    )
    return f"Did you mean {close_matches[0]!r}?" if close_matches else "It is not supported."


def _translate_call(name: str, arguments: list[str]) -> str:
    """Return gramfit's equivalent of the call `name(*arguments)`, or "" if there is none."""
    first, *rest = arguments
    if name in ("shift", "diff"):
        periods = rest[0] if rest else "1"
        if name == "diff":
            return f"diff({first})" if periods == "1" else f"I({first} - lag({first}, {periods}))"
        return f"lead({first}, {periods[1:]})" if periods[0] == "-" else f"lag({first}, {periods})"
    if name in ("min", "max") and len(rest) == 1:
        return f"{name}imum({first}, {rest[0]})"
    if name in ("relevel", "fct_relevel"):
        first = re.sub(r"^(?:as\.)?factor\((.*)\)$", r"\1", first)
    is_supported = name in (*FUNCTIONS, *DATE_PARTS, *AGGREGATE_FUNCTIONS)
    template_fields = {
        "all": ", ".join(arguments),
        "rest": ", ".join(rest),
        "sum": " + ".join(arguments),
        "product": ":".join(f"C({argument})" for argument in arguments),
    }
    template = _CALL_TEMPLATES.get(name, name + "({all})" if is_supported else "")
    return template.format(first, *rest, "...", "...", **template_fields)


def _format_suggestion(translation: str) -> str:
    needs_panel = re.search(r"\b(lag|lead|diff)\(", translation)
    is_summary = translation.partition("(")[0] in AGGREGATE_FUNCTIONS
    panel_hint = _PANEL_HINT if needs_panel else ""
    return f"Write {translation}.{panel_hint}{_AGGREGATE_HINT if is_summary else ''}"


def get_arguments_hint(name: str, arguments: Sequence[str]) -> str:
    """Return a hint for the supported function `name`, called with another tool's `arguments`."""
    if name == "log" and len(arguments) == 2:
        x, base = arguments
        return _format_suggestion(
            f"log{base}({x})" if base in ("2", "10") else f"I(log({x}) / log({base}))"
        )
    return ""


def get_option_hint(key: str) -> str:
    return _OPTION_HINTS.get(key, "")


def get_literal_hint(text: str) -> str:
    """Return a hint for `text`, found where a literal number, label or list is required."""
    return (
        _format_suggestion(f"[{text[2:-1]}]")
        if text.startswith("c(")
        else _NAME_HINTS.get(text.lstrip("-"), "")
    )


def get_name_hint(name: str) -> str:
    """Return a hint for `name`, which matches no column."""
    if match := re.fullmatch(r"(.+)\.dt\.(\w+)", name):
        return get_call_hint(match[2], [match[1]], ())
    if _STATA_TERM.fullmatch(name):
        return _format_suggestion(_translate_stata_term(name))
    return _NAME_HINTS.get(name, "")


def get_operator_hint(text: str) -> str:
    """Return a hint for the unparsable `text`, whose quoted parts have been removed."""
    if product := re.search(r"(?<![\w.])[\w.]+(##?[\w.]+)+", text):
        return _format_suggestion(_translate_stata_interaction(product[0]))
    return next((hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text)), "")


def _translate_stata_term(name: str) -> str:
    if not (match := _STATA_TERM.fullmatch(name)):
        return name
    operator, number, x = (
        match["operator"].lower(),
        match["number"],
        _translate_stata_term(match["rest"]),
    )
    if operator in ("l", "f"):
        return f"{'lag' if operator == 'l' else 'lead'}({x}, {number or 1})"
    if operator == "d":
        order = min(int(number[:2] or 1), 9)
        return "diff(" * order + x + ")" * order
    if operator == "i" and number:
        return f"I({x} == {number})"
    return x if operator == "c" else f"C({x}, ref={number})" if number else f"C({x})"


def _translate_stata_interaction(text: str) -> str:
    """Translate the Stata interaction `text`, in which a name without a prefix is categorical."""
    names = re.split("#+", text)
    factors = [
        _translate_stata_term(name if _STATA_TERM.fullmatch(name) else f"i.{name}")
        for name in names
    ]
    if len(names) == 2 and names[0] == names[1] and names[0].startswith("c."):
        square = f"I({factors[0]} ** 2)"
        return f"{factors[0]} + {square}" if "##" in text else square
    return (" * " if "##" in text else ":").join(factors)
