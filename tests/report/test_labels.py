"""Display labels for terms and columns."""

import pytest

from gramfit.config.publication import Label
from gramfit.report.display_names import DisplayNames

LABELS = {
    "a": "Age", "g": "Group", "I(a^2/100)": "Age²/100", "h[T.north]": "North", "z:v": "Both",
    "firm": "Firm", "C:N": "Ratio", "x": "Small", "np.log(w)": "Log weight",
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("A", "Age"),
        ("I(a ** 2 / 100)", "Age²/100"),
        ("I((a ^ 2) / 100.0)", "Age²/100"),
        ("I(a ** 2)", "Age²"),
        ("log(a)", "log(Age)"),
        ("log(w)", "Log weight"),
        ("g[T.b]", "Group: b"),
        ("C(g, levels=['b', 'a'])[T.a]", "Group: a"),
        ("g[T.(1, 2]]", "Group: (1, 2]"),
        ("C(h)[north]", "North"),
        ("h[T.North]", "h[T.North]"),
        ("g[T.10:30]:a", "Group: 10:30 × Age"),
        ("v:z", "Both"),
        ("firm^year", "Firm × year"),
        ("income:t", "Income in $ × t"),
        ("u:t", "u:t"),
        ("N:C", "N:C"),
        ("X", "X"),
    ],
)
def test_label_lookup_ignores_spelling_differences(name, expected):
    labels = {key: Label(text=label) for key, label in LABELS.items()}
    names = DisplayNames(labels, {"income": "Income in $"}, frozenset(["C:N", "N:C", "x", "X"]))
    assert names.get_label(name) == expected
