"""Parses a formula into its responses, terms, absorbed effects and instruments."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from gramfit import limits
from gramfit.errors import ErrorCollector, FormulaError, LimitError
from gramfit.formula.algebra import expand_terms
from gramfit.formula.binding import IDENTITY_BINDER, ColumnBinder
from gramfit.formula.factors import Factor, Term, sum_offsets
from gramfit.formula.functions import BASIS_TRANSFORMS
from gramfit.formula.mean_function import MeanFunction
from gramfit.formula.parts import select_excluded_instruments, split_formula, split_tokens
from gramfit.formula.patterns import get_pattern, match_columns, substitute_columns
from gramfit.formula.random_terms import RandomTerm, extract_random_terms, parse_random_term
from gramfit.formula.tokens import Token, format_tokens, tokenize
from gramfit.pickling import CompactPickleMixin


@dataclass(frozen=True)
class Formula(CompactPickleMixin):
    """A parsed formula, with column patterns and term operators expanded."""

    responses: tuple[Factor, ...]  # each minus any offset
    terms: tuple[Term, ...]
    has_intercept: bool  # whether it has an intercept column; false with absorbed effects
    effects: tuple[tuple[str, ...], ...]  # each a column, or several combined
    endogenous_count: int = 0  # the number of endogenous terms, which end `terms`
    instruments: tuple[Term, ...] = ()  # the excluded instruments
    # Subtracted terms: those that were present, and those that were not.
    removed_terms: tuple[Term, ...] = field(default=(), compare=False)
    absent_terms: tuple[Term, ...] = field(default=(), compare=False)
    random_terms: tuple[RandomTerm, ...] = ()
    curve: MeanFunction | None = None  # of a nonlinear model, whose `terms` are its covariates

    @property
    def has_constant(self) -> bool:
        return self.has_intercept or bool(self.effects)

    @property
    def offset(self) -> Factor | None:
        return self.responses[0].offset

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors of the right-hand side, including any offset."""
        term_factors = dict.fromkeys(itertools.chain.from_iterable(self.terms + self.random_slopes))
        return [*term_factors, *filter(None, [self.offset])]

    @property
    def random_slopes(self) -> tuple[Term, ...]:
        return tuple(slope for term in self.random_terms for slope in term.slopes)

    @property
    def groupings(self) -> tuple[tuple[str, ...], ...]:
        """The distinct grouping factors of the random terms: each a column, or several combined."""
        return tuple(dict.fromkeys(term.grouping for term in self.random_terms))

    @property
    def first_stage_terms(self) -> tuple[Term, ...]:
        """The terms that are not instrumented, and then the instruments."""
        return self.terms[: len(self.terms) - self.endogenous_count] + self.instruments

    @property
    def instrument_factors(self) -> list[Factor]:
        return list(dict.fromkeys(itertools.chain.from_iterable(self.instruments)))

    @functools.cached_property
    def has_transforms(self) -> bool:
        return any(factor.transforms for factor in self.factors)

    @functools.cached_property
    def sunab_factor(self) -> Factor | None:
        """The sunab() factor, if there is one."""
        return next((term[0] for term in self.terms if term[0].is_staggered), None)

    @property
    def input_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        factor_columns = (name for factor in self.factors for name in factor.columns)
        return list(
            dict.fromkeys([*factor_columns, *itertools.chain(*self.effects, *self.groupings)])
        )


def parse_formula(
    text: str,
    all_columns: Callable[[bool], list[str]] | None,
    binder: ColumnBinder = IDENTITY_BINDER,
) -> Formula:
    """Parse the formula `text`, resolving column names with `binder`.

    `all_columns(include_empty)` returns the columns that `.` and columns() may match. If it is
    None, placeholder names are used.
    """

    def expand_pattern(token: Token, used_columns: Collection[str] | None = None) -> Token:
        """Expand a pattern `token`, except for `used_columns`, which is None for a response."""
        if not (pattern := get_pattern(token)):
            return token
        if all_columns is None:
            return substitute_columns(token, [f"first {pattern}", f"second {pattern}"])
        names = [
            name for name in all_columns(used_columns is None) if name not in (used_columns or ())
        ]
        names = names if token == "." else match_columns(pattern, names)
        if used_columns is None:
            _check_response_count(len(names))
        return substitute_columns(token, names)

    tokens, random_tokens = extract_random_terms(_bind_tokens(tokenize(text), binder))
    parts = split_formula(tokens)
    term_tokens, responses = parts.terms, _parse_responses(parts.responses, expand_pattern)
    effects = _parse_effects(parts.effects) if parts.effects else ()
    used_columns = {*(name for factor in responses for name in factor.columns), *sum(effects, ())}
    random_terms = tuple(
        term
        for inner_tokens in random_tokens
        for term in parse_random_term(
            inner_tokens, lambda side: _expand_side(side, expand_pattern, used_columns)[:2]
        )
    )
    used_columns.update(name for term in random_terms for name in term.grouping)
    instrumented, instruments = (
        _expand_side(side, expand_pattern, used_columns)[1] if side else ()
        for side in (parts.endogenous, parts.instruments)
    )
    used_columns.update(
        name for term in instrumented + instruments for factor in term for name in factor.columns
    )
    intercept, terms, removed, absent = _expand_side(term_tokens, expand_pattern, used_columns)
    if "." in term_tokens:  # `.` omits some columns itself, so subtracting one is not an error
        absent = tuple(term for term in absent if len(term) > 1 or term[0].node.op != "column")
    if offsets := _find_offsets(terms):
        terms = tuple(term for term in terms if term[0] not in offsets)
        responses = tuple(response.subtract_offset(sum_offsets(offsets)) for response in responses)
    if parts.endogenous:
        instruments = select_excluded_instruments(responses, terms, instrumented, instruments)
    _check_staggered(terms, instrumented + instruments)
    if not (terms or instrumented or intercept or effects):
        raise FormulaError("the formula has no terms")
    return Formula(
        responses,
        terms + instrumented,
        intercept and not effects,
        effects,
        len(instrumented),
        instruments,
        removed,
        absent,
        random_terms=random_terms,
    )


@functools.lru_cache(maxsize=1024)  # called by both the config check and the rules
def parse_unbound(text: str) -> Formula:
    """Parse the formula `text` without a dataset, with placeholders for column patterns."""
    return parse_formula(text, None)


def _bind_tokens(tokens: list[Token], binder: ColumnBinder) -> list[Token]:
    bound_tokens: list[Token] = []
    errors = ErrorCollector()
    for token in tokens:
        if isinstance(token, str):
            bound_tokens.append(token)
            continue
        with errors.collect_errors():
            bound_tokens.append(tuple(map(binder.bind_factor, token)))
    errors.raise_if_any()
    return bound_tokens


def _check_staggered(exogenous: tuple[Term, ...], iv_terms: tuple[Term, ...]) -> None:
    staggered_terms = [
        term for term in exogenous + iv_terms if any(factor.is_staggered for factor in term)
    ]
    if len(staggered_terms) > 1 or any(
        len(term) > 1 or term in iv_terms for term in staggered_terms
    ):
        raise FormulaError(
            "sunab() must be a term of its own, once, before any |. Use `by` to compare groups."
        )


def _find_offsets(terms: tuple[Term, ...]) -> list[Factor]:
    offset_terms = [
        (factor, term) for term in terms for factor in term if factor.node.op == "offset"
    ]
    for factor, term in offset_terms:
        if len(term) > 1:
            raise FormulaError(f"{factor.name} has no coefficient, so it cannot interact. Add it.")
    return [factor for factor, _ in offset_terms]


def _parse_responses(
    tokens: list[Token], expand_pattern: Callable[[Token], Token]
) -> tuple[Factor, ...]:
    responses: list[Factor] = []
    for part in split_tokens(tokens, "+"):
        if len(part) != 1 or isinstance(part[0], str):
            raise FormulaError(
                f"for arithmetic on the left side, write I({format_tokens(tokens)}). "
                "A plain + lists several responses, and a name with spaces needs `backticks`."
            )
        factor, *extra_factors = part[0]
        if (
            extra_factors
            or factor.is_categorical
            or factor.node.op in (*BASIS_TRANSFORMS, "offset")
        ):
            raise FormulaError("a response must be one number for each row")
        responses += (
            response for response in expand_pattern(part[0]) if isinstance(response, Factor)
        )
    distinct_responses = tuple(dict.fromkeys(responses))
    _check_response_count(len(distinct_responses))
    return distinct_responses


def _check_response_count(response_count: int) -> None:
    if response_count > limits.MAX_RESPONSES:
        raise LimitError(
            f"{response_count:,} responses are past the limit of {limits.MAX_RESPONSES:,}. "
            "Share them among several models, each with a narrower pattern."
        )


def _parse_effects(tokens: list[Token]) -> tuple[tuple[str, ...], ...]:
    effects = []
    for part in split_tokens([token for token in tokens if token not in ("(", ")")], "+"):
        names = []
        for operand in split_tokens(["^" if token == ":" else token for token in part], "^"):
            if (
                len(operand) != 1
                or isinstance(operand[0], str)
                or operand[0][0].node.op != "column"
            ):
                raise FormulaError(
                    "after |, list columns, as in `firm + year` or `firm^year`. "
                    "Make any other in a `derive` step, or write it as a term in C()."
                )
            names.append(operand[0][0].node.value)
        effects.append(tuple(names))
    if "(" in tokens and ("^" in tokens or ":" in tokens):
        raise FormulaError("after |, write each combination out, as in `a^b + a^c`")
    return tuple(dict.fromkeys(effects))


def _check_operands(tokens: list[Token]) -> None:
    """Reject `tokens` that formulaic would accept but silently misinterpret."""
    for index, token in enumerate(tokens):
        previous = tokens[index - 1] if index else ""
        if token in ("**", "^") and index:
            base = tokens[_find_operand_start(tokens, index) : index]
            variables = [part for part in base if not isinstance(part, str) or part == "."]
            if len(variables) == 1 and not get_pattern(variables[0]):
                power = format_tokens(tokens[index + 1 : index + 2])
                raise FormulaError(
                    f"{format_tokens(base)}{token}{power} would mean {format_tokens(base)} "
                    "crossed with itself. "
                    f"For a power, write I({format_tokens(base)}**{power})."
                )
        elif isinstance(token, str) and token[0].isdigit() and previous not in ("**", "^"):
            product_operators = {previous, *tokens[index + 1 : index + 2]} & {"*", "/", ":"}
            if token not in ("0", "1") or product_operators:
                raise FormulaError(
                    f"the number {token} is not a term. Put arithmetic inside I(), "
                    "and `backticks` around a column named by a number."
                )
        elif not isinstance(token, str) and not isinstance(previous, str):
            raise FormulaError(
                f"there is no operator in {format_tokens([previous, token])!r}. "
                "Put `backticks` around a name with spaces."
            )


def _find_operand_start(tokens: list[Token], end: int) -> int:
    depth = 0
    for index in reversed(range(end)):
        depth += (tokens[index] == ")") - (tokens[index] == "(")
        if not depth:
            return index
    return 0


def _expand_side(
    raw_tokens: list[Token],
    expand_pattern: Callable[[Token, Collection[str]], Token],
    used_columns: Collection[str],
) -> tuple[bool, tuple[Term, ...], tuple[Term, ...], tuple[Term, ...]]:
    """Return whether `raw_tokens` has an intercept, and its terms, removed and absent terms."""
    _check_operands(raw_tokens)
    tokens = [expand_pattern(token, used_columns) for token in raw_tokens]
    factor_indices: dict[Factor, int] = {}
    is_sum = all(token == "+" or not isinstance(token, str) for token in tokens)

    def format_placeholder(token: Token) -> str:
        if isinstance(token, str):
            return token
        placeholder_sum = " + ".join(
            f"v{factor_indices.setdefault(factor, len(factor_indices))}" for factor in token
        )
        return (
            placeholder_sum
            if placeholder_sum and (is_sum or len(token) == 1)
            else f"({placeholder_sum or '1 - 1'})"
        )

    expansion = expand_terms(" ".join(map(format_placeholder, tokens)))
    if len(expansion.terms) > limits.MAX_FORMULA_TERMS:
        raise LimitError(f"it has more than the limit of {limits.MAX_FORMULA_TERMS:,} terms")
    factors = list(factor_indices)
    terms, removed, absent = (
        tuple(tuple(factors[index] for index in product) for product in products)
        for products in (expansion.terms, expansion.removed_terms, expansion.absent_terms)
    )
    return expansion.has_intercept, terms, removed, absent


def check_subtractions(formulas: Sequence[Formula]) -> None:
    """Reject subtracting a term that none of `formulas` has, as in `r1-r9` meant as a range."""
    if not (absent := [term for formula in formulas for term in formula.absent_terms]):
        return
    existing_terms = {
        frozenset(term) for formula in formulas for term in (*formula.terms, *formula.removed_terms)
    }
    for term in absent:
        if frozenset(term) not in existing_terms:
            raise FormulaError(
                f"the formula subtracts {':'.join(factor.name for factor in term)}, which is not "
                "among its terms. A minus sign removes a term: write a difference as I(a - b), "
                "and list a range of columns with +."
            )
