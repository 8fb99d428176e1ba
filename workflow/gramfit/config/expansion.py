"""Expanding a model into its numbered specs."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gramfit import limits
from gramfit.config.loading import validate_section
from gramfit.config.model import PATH_STEPS, TOO_MANY_SPECS_MESSAGE, Model
from gramfit.config.placeholders import (
    ColumnName,
    fill_formula,
    fill_placeholders,
    find_placeholders,
    format_grid_value,
)
from gramfit.config.spec import FitKeys, OutputKeys, Spec, SpecKeys
from gramfit.errors import ConfigError, LimitError

_MIN_LASSO_RATIO = 1e-4  # the last penalty of a lasso path, relative to the first
ModelKeys = dict[str, Any]  # a model as the config gives it
ColumnFinder = Callable[[Spec, str], list[str]]  # a spec's columns that match a pattern


def expand_model(
    name: str, keys: ModelKeys, find_columns: ColumnFinder | None = None, all_formulas: bool = True
) -> Iterator[Spec]:
    """Yield the specs of the model `name` with config `keys`.

    If `all_formulas` is false, grid keys that only change the formula keep their first value, which
    enumerates the other settings of a large grid quickly. If `find_columns` is None, a column
    pattern expands to one placeholder name.
    """
    location = f"models.{name}"
    model = validate_section(Model, keys, location)
    shared_keys = {key: value for key, value in keys.items() if key in SpecKeys.model_fields}
    specs: Iterable[Spec] = (
        _build_spec(shared_keys | (override or {}), f"{location}.specs.{label}", number, label)
        for number, (label, override) in enumerate(model.specs.items(), 1)
    )
    if not model.specs:
        specs = _expand_grid(location, model, shared_keys, find_columns, all_formulas)
    for spec in specs:
        if spec.lasso != "path":
            yield spec
        elif model.lasso == "path" and not model.specs:
            yield from _expand_lasso_path(spec)
        else:
            raise ConfigError(f"{location}.lasso: a `path` is many specs, so give it its own model")


def _expand_lasso_path(spec: Spec) -> Iterator[Spec]:
    for step in range(PATH_STEPS):
        ratio = _MIN_LASSO_RATIO ** (step / (PATH_STEPS - 1))
        number = (spec.number - 1) * PATH_STEPS + step + 1
        update = {"number": number, "lasso_share": ratio}
        yield add_lasso_label(spec.model_copy(update=update), ratio, " of the largest")


def add_lasso_label(spec: Spec, value: float, unit: str = "") -> Spec:
    """Return `spec` with the lasso penalty `value` in its label and grid values."""
    other_values = {
        key: grid_value for key, grid_value in spec.grid_values.items() if key != "lasso"
    }
    label = ", ".join(filter(None, [_format_label(other_values), f"lasso={value:.4g}{unit}"]))
    return spec.model_copy(update={"label": label, "grid_values": other_values | {"lasso": value}})


def _format_label(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={format_grid_value(value) or 'none'}" for key, value in values.items())


def _build_spec(keys: ModelKeys, location: str, number: int = 1, label: str = "") -> Spec:
    validated = validate_section(SpecKeys, keys, location)
    fit_keys = {key: getattr(validated, key) for key in FitKeys.model_fields}
    # Leave `model_fields_set` empty, since each spec of a grid would copy it.
    return Spec.model_construct(set(), number=number, label=label, grid_values={}, **fit_keys)


def _expand_grid(
    location: str,
    model: Model,
    shared_keys: ModelKeys,
    find_columns: ColumnFinder | None,
    every_formula: bool,
) -> Iterator[Spec]:
    settings = {key: value for key, value in shared_keys.items() if key not in ("formula", "focus")}
    setting_grid_keys = sorted(find_placeholders(settings) & model.grid.keys())
    axes = [
        list(
            itertools.islice(
                axis.iter_values(), None if every_formula or key in setting_grid_keys else 1
            )
        )
        for key, axis in model.grid.items()
    ]
    for index, axis in enumerate(model.grid.values()):
        if axis.columns and find_columns:
            first_spec = next(_expand_grid(location, model, shared_keys, None, every_formula=False))
            axes[index] = list(map(ColumnName, find_columns(first_spec, axis.columns)))
    if math.prod(map(len, axes)) > limits.MAX_SPECS:
        raise LimitError(TOO_MANY_SPECS_MESSAGE)
    spec_cache: dict[str, Spec] = {}
    for number, point in enumerate(itertools.product(*axes), 1):
        values = dict(zip(model.grid, point))
        if (cache_key := repr([values[key] for key in setting_grid_keys])) not in spec_cache:
            spec_cache[cache_key] = _build_spec(
                shared_keys | fill_placeholders(settings, values), location
            )
        formula, label = fill_formula(model.formula, values), _format_label(values)
        yield spec_cache[cache_key].model_copy(
            update={"formula": formula, "number": number, "label": label, "grid_values": values}
        )


def iter_covering_formulas(model: Model) -> Iterator[str]:
    """Yield a few of the grid's formulas that together contain every term of any of them."""
    extremes = {
        key: ([], list(terms))
        if (terms := axis.subsets or axis.cumulative)
        else [*axis.iter_values()]
        for key, axis in model.grid.items()
    }
    first_values = {key: values[0] for key, values in extremes.items()}
    for key, values in extremes.items():
        yield from (fill_formula(model.formula, first_values | {key: value}) for value in values)


def uses_common_rows(keys: ModelKeys) -> bool:
    """Return whether all specs use the same rows.

    That is the default only for model selection, where prediction errors must be comparable.
    """
    if configured := validate_section(Model, {"sample": keys.get("sample")}).sample:
        return configured == "common"
    return bool(
        keys.get("grid") and (keys.get("cv") or keys.get("holdout")) and not keys.get("focus")
    )


def strip_output_keys(keys: ModelKeys) -> ModelKeys:
    """Return the `keys` that determine the estimates. Changing any other needs no refit."""
    fit_keys = {key: value for key, value in keys.items() if key not in OutputKeys.model_fields}
    if uses_common_rows(fit_keys) != uses_common_rows(keys):  # a screen is not model selection
        fit_keys["sample"] = "own"
    if specs := fit_keys.get("specs"):
        fit_keys["specs"] = {label: strip_output_keys(spec or {}) for label, spec in specs.items()}
    return fit_keys


class OutputResolver:
    """Resolves the output keys of each spec of a validated model."""

    def __init__(self, keys: ModelKeys) -> None:
        self._shared_keys = _select_output_keys(keys)
        self._overrides = {str(label): spec for label, spec in (keys.get("specs") or {}).items()}
        # A screen's `focus` differs for every spec, so it is substituted separately.
        self._grid_keys = sorted(find_placeholders(self._shared_keys | {"focus": None}))
        self._cache: dict[str, OutputKeys] = {}

    def get_output_keys(self, spec: Spec) -> OutputKeys:
        """Return the output keys of `spec`. Their `focus` may hold a `$name`: see `get_focus`."""
        override = _select_output_keys(self._overrides.get(spec.label) or {})
        cache_key = repr([override, *map(spec.grid_values.get, self._grid_keys)])
        if cache_key not in self._cache:
            keys = fill_placeholders(self._shared_keys, spec.grid_values) | {
                "focus": self._shared_keys.get("focus")
            }
            self._cache[cache_key] = validate_section(OutputKeys, keys | override)
        return self._cache[cache_key]

    @property
    def has_focus(self) -> bool:
        return any(
            (keys or {}).get("focus") for keys in [self._shared_keys, *self._overrides.values()]
        )

    def get_focus(self, spec: Spec) -> str | None:
        """Return the focus term of `spec`, with placeholders filled."""
        focus = self.get_output_keys(spec).focus
        return focus and format_grid_value(fill_placeholders(focus, spec.grid_values))

    def list_distinct_keys(self, specs: Iterable[Spec]) -> list[OutputKeys]:
        """Return the output keys of `specs`, without duplicates."""
        return list(
            {
                id(output_keys): output_keys for output_keys in map(self.get_output_keys, specs)
            }.values()
        )

    def has_export(self, spec: Spec, export: str) -> bool:
        return export in self.get_output_keys(spec).export


def _select_output_keys(keys: ModelKeys) -> ModelKeys:
    return {key: value for key, value in keys.items() if key in OutputKeys.model_fields}
