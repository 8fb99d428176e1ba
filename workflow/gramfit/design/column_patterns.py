"""The dataset columns that `.`, columns() and a grid's `columns` may expand to."""

from collections.abc import Mapping

from gramfit.config.expansion import ColumnFinder
from gramfit.config.spec import Spec
from gramfit.data.rows import RowReader
from gramfit.formula.curves import parse_spec_formula
from gramfit.formula.patterns import match_columns
from gramfit.text import fold_name


def list_free_columns(spec: Spec, rows: RowReader, include_empty: bool) -> list[str]:
    """Return the column names that are not ids, groups or folds.

    All-missing columns are included on request, so that a screen can report each of them.
    """
    keys = [*rows.table.settings.id, *spec.by, spec.cv.column if spec.cv else None]
    reserved_names = set(map(rows.resolve_name, filter(None, keys)))
    table = rows.table
    names = table.names if include_empty else table.list_nonempty_names()
    return [name for name in names if name not in reserved_names]


def create_column_finder(datasets: Mapping[str, RowReader]) -> ColumnFinder:
    """Return a function that lists the columns that match a pattern and that a spec leaves free."""

    def find_columns(spec: Spec, pattern: str) -> list[str]:
        formula = parse_spec_formula(spec)
        factors = [*formula.responses, *formula.instrument_factors]
        used_names = {
            *formula.input_columns,
            *(name for factor in factors for name in factor.columns),
        }
        names = list_free_columns(spec, datasets[spec.dataset], include_empty=True)
        folded_names = set(map(fold_name, used_names))
        return match_columns(
            pattern, [name for name in names if fold_name(name) not in folded_names]
        )

    return find_columns
