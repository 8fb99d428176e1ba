"""Rewrites the terse notes of the result tables for a paper, without advice on the config."""

import re

_START = r"(?:^|(?<=; ))"  # of a note, among several that are joined
# Each pattern with its replacement, applied in order.
_REWRITES = (
    (rf"{_START}(ridge|lasso): no inference", r"the \1 estimates have no standard errors"),
    (rf"{_START}a single (\w+): no inference", r"a single \1 allows no standard errors"),
    (r": no inference\b", ", so there are no standard errors"),
    (r"the fit has no inference", "the fit has no standard errors"),
    (
        r"exact fit: the residuals are zero, so there is no inference",
        "the fit is exact, so there are no standard errors",
    ),
    (
        rf"{_START}aliased(?: \(on other terms or the fixed effects\))?: ",
        "collinearity leaves no estimate of ",
    ),
    (r"an aliased term", "a collinear term"),
    (r"a term is aliased", "a term is collinear with others"),
    (
        r"not estimable without another `ref` in i\(\): ",
        "a second reference level would be needed to estimate ",
    ),
    (
        r"not estimable without the reference level in this group: ",
        "the group lacks the reference level of ",
    ),
    (
        rf"{_START}no (.+?) error, as a row of leverage 1 decides it: ",
        "an observation of leverage 1 leaves no standard error for ",
    ),
    (r"a row of leverage 1", "an observation of leverage 1"),
    (r"a single level, so no column: ", "there is only one level of "),
    (
        rf"{_START}separation: dropped (.+?) that the terms predict exactly",
        r"the fit omits \1 with perfectly predicted outcomes",
    ),
    (rf"{_START}weak instruments: ", "the instruments are weak, as "),
    (rf"{_START}no first-stage F\b", "there is no first-stage F"),
    (rf"{_START}no overdispersion: ", "there is no overdispersion: "),
    (rf"{_START}singular fit: ", "the fit is singular: "),
    (r"this spec has no ", "the model has no "),
    # Advice to the author of the config.
    (r" \(then keep the periods [^)]*\)|: use C\(name\)", ""),
    (r"\. (?:Remove|Give|Try) [^;]*`[^;]*", ""),
)


def rewrite_note(note: str) -> str:
    """Return `note`, a cell of a `note` column, as a clause for the notes under a table."""
    for pattern, replacement in _REWRITES:
        note = re.sub(pattern, replacement, note)
    return note.rstrip(".")
