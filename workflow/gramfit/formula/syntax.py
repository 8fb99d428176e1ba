"""Parses an expression's text into a Python syntax tree, which is never executed."""

import ast
import re
import warnings
from dataclasses import dataclass

from gramfit import limits
from gramfit.errors import FormulaError, LimitError
from gramfit.formula.syntax_hints import get_operator_hint

QUOTED_PATTERN = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
NAME_PATTERN = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"{QUOTED_PATTERN}|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|{NAME_PATTERN}|&&?|\|\|?|!(?!=)|[~^#]|\s+"
)
_KEYWORDS = {"and", "or", "not", "in", "if", "else", "True", "False", "None"}
# As words these bind less tightly than comparisons, which is what their writers mean.
_PYTHON_EQUIVALENTS = {
    **dict.fromkeys(["&", "&&"], " and "),
    **dict.fromkeys(["|", "||"], " or "),
    **dict.fromkeys(["!", "~"], " not "),
    **dict.fromkeys(["true", "TRUE"], "True"),
    **dict.fromkeys(["false", "FALSE"], "False"),
    "^": "**",
    "#": "?",
}
_MAX_DEPTH = 200


@dataclass(frozen=True)
class SyntaxTree:
    """A syntax tree with placeholders for names, which may contain dots, spaces or keywords."""

    tree: ast.expr
    original_names: list[str]
    has_carets: bool
    quoted_indices: set[int]  # the indices of the names that were in backticks
    allows_aggregates: bool = False  # true only in dataset steps

    def get_name(self, placeholder: str) -> str:
        """Return the original name for `placeholder`, without backticks."""
        return self.original_names[int(placeholder[1:])].strip("`")

    def is_bare(self, placeholder: str, name: str) -> bool:
        """Return whether `placeholder` stands for `name`, written without backticks."""
        return (
            self.get_name(placeholder) == name and int(placeholder[1:]) not in self.quoted_indices
        )

    def unparse(self, node: ast.AST) -> str:
        """Return the canonical text of `node`, which names terms as formulaic does."""

        def restore_token(token: re.Match[str]) -> str:
            if token[1]:
                return self.original_names[int(token[1])]
            return "^" if token[0] == "**" and self.has_carets else token[0]

        return re.sub(rf"{QUOTED_PATTERN}|\b_(\d+)\b|\*\*", restore_token, ast.unparse(node))


def parse_syntax(text: str) -> SyntaxTree:
    """Parse the expression `text`; raise FormulaError with a hint if its syntax is invalid."""
    check_size(text)
    original_names: list[str] = []
    tokens: set[str] = set()
    quoted_indices: set[int] = set()

    def replace_token(match: re.Match[str]) -> str:
        tokens.add(token := match[0])
        if token in _PYTHON_EQUIVALENTS or token.isspace():
            return _PYTHON_EQUIVALENTS.get(token, " ")
        if match["number"] or token in _KEYWORDS or token[0] in "\"'":
            return token
        unquoted = token.strip("`")
        if unquoted != token:
            quoted_indices.add(len(original_names))
        original_names.append(unquoted if unquoted.isidentifier() else token)
        return f" _{len(original_names) - 1} "

    code = _TOKEN.sub(replace_token, text).strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, mode="eval").body
    except SyntaxError, ValueError:
        raise FormulaError(f"cannot read {text!r}. {_get_syntax_hint(text)}") from None
    except RecursionError, MemoryError:
        raise LimitError(f"{text[:40]!r}… has more than {_MAX_DEPTH} operations in a row") from None
    _check_depth(text, tree)
    return SyntaxTree(tree, original_names, "^" in tokens, quoted_indices)


def check_size(text: str) -> None:
    """Raise LimitError if `text` is too long or its brackets are nested too deeply."""
    if len(text) > limits.MAX_FORMULA_CHARACTERS:
        raise LimitError(
            f"it is longer than the limit of {limits.MAX_FORMULA_CHARACTERS:,} characters. "
            "`.` stands for all other columns."
        )
    depth = 0
    for bracket in re.findall(r"[][(){}]", re.sub(QUOTED_PATTERN, "", text)):
        depth += 1 if bracket in "([{" else -1
        if depth > limits.MAX_NESTING_DEPTH:
            raise LimitError(
                f"its brackets are nested past the limit of {limits.MAX_NESTING_DEPTH} levels"
            )


def _check_depth(text: str, tree: ast.AST) -> None:
    level = [tree]
    for _ in range(_MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise LimitError(f"{text[:40]!r}… has more than {_MAX_DEPTH} operations in a row")


def _get_syntax_hint(text: str) -> str:
    unquoted_text = re.sub(QUOTED_PATTERN, "", text)
    if hint := get_operator_hint(unquoted_text):
        return hint
    if grid_variable := re.search(r"\$\w*", unquoted_text):
        return f"{grid_variable[0]} is not a key of the model's `grid`."
    if re.search(r"\bis\s+(not\s+)?(none|null)\b", unquoted_text, re.IGNORECASE):
        return "Test for a missing value with isna(x)."
    if re.search("[“”‘’]", unquoted_text):
        return "Use straight quotes, not curly ones."
    if re.search(r"(?<![=!<>])=(?!=)", unquoted_text) and "(" not in unquoted_text:
        return "Compare with ==, not =."
    if re.search(r"\b(AND|OR|NOT|IN)\b", unquoted_text):
        return "Write and, or, not and in, in lower case."
    return "Put `backticks` around a name with spaces or symbols, and quotes around a label."
