"""Splits a formula into operators and factors."""

import re
from collections.abc import Iterator

from gramfit.errors import ErrorCollector, FormulaError
from gramfit.formula.factors import Factor, make_column_factor, parse_factors
from gramfit.formula.syntax import QUOTED_PATTERN, check_size
from gramfit.formula.syntax_hints import get_operator_hint

Token = str | tuple[Factor, ...]

_TOKEN = re.compile(
    r"\s*(?:`(?P<quoted>[^`]+)`|(?P<call>[\w.]+\s*\(|\{)|(?P<word>[\w.]+)"
    r"|(?P<operator>\*\*|%in%|[-+*/^()|~]|:(?!:)))"
)
_METHOD = re.compile(r"\.[\w.]+\(")
_BRACKET = re.compile(rf"{QUOTED_PATTERN}|[][(){{}}]")


def tokenize(formula: str) -> list[Token]:
    """Return the tokens of `formula`; raise one error that lists all its invalid calls."""
    check_size(formula)
    errors, tokens = ErrorCollector(), []
    with errors.collect_errors():
        tokens = list(_iterate_tokens(formula.strip(), errors))
    errors.raise_if_any()
    return tokens


def _iterate_tokens(formula: str, errors: ErrorCollector) -> Iterator[Token]:
    """Yield the tokens of `formula`. Add each invalid call to `errors`, and continue."""
    position = 0
    while position < len(formula):
        if not (match := _TOKEN.match(formula, position)):
            raise _make_unexpected_token_error(formula, formula[position:].lstrip())
        position = match.end()
        if match["call"]:
            position = _find_closing_bracket(formula, position)
            while method := _METHOD.match(formula, position):  # rejected later, as one call
                position = _find_closing_bracket(formula, method.end())
            text = formula[match.start("call") : position]
            with errors.collect_errors():
                yield parse_factors(text[1:-1] if text[0] == "{" else text)
        elif (word := match["word"]) and (word == "." or re.fullmatch(r"[\d.]+", word)):
            yield word
        else:
            name = match["quoted"] or word
            yield (make_column_factor(name),) if name else match["operator"]


def format_tokens(tokens: list[Token]) -> str:
    """Return `tokens` as formula text, for error messages."""
    words = (token if isinstance(token, str) else token[0].name for token in tokens)
    return " ".join(words).replace("( ", "(").replace(" )", ")")


def _find_closing_bracket(formula: str, start: int) -> int:
    """Return the position after the bracket that closes the one just before `start`."""
    depth = 1
    for match in _BRACKET.finditer(formula, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if not depth:
            return match.end()
    raise FormulaError(f"the bracket after {formula[:start][-40:]!r} never closes")


def _make_unexpected_token_error(formula: str, remaining_text: str) -> FormulaError:
    if hint := get_operator_hint(re.sub(QUOTED_PATTERN, "", formula.partition("~")[2] or formula)):
        return FormulaError(f"unexpected {remaining_text[0]!r} at {remaining_text[:30]!r}. {hint}")
    if placeholder := re.match(r"\$\w+", remaining_text):
        return FormulaError(f"{placeholder[0]} is not a key of the model's `grid`")
    if remaining_text[0] == "`":
        return FormulaError(f"the backtick at {remaining_text[:30]!r} never closes")
    return FormulaError(
        f"unexpected {remaining_text[0]!r} at {remaining_text[:30]!r}. "
        "Write `response ~ terms`, with arithmetic and comparisons inside I(), "
        "and `backticks` around a name with spaces or symbols."
    )
