"""Config validation that parses the formulas, run before any data is read."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from gramfit.config.dataset import Dataset
from gramfit.config.expansion import ModelKeys, OutputResolver, expand_model
from gramfit.config.loading import validate_section
from gramfit.config.model import Model
from gramfit.config.placeholders import find_placeholders
from gramfit.config.schema import Config
from gramfit.config.spec import OutputKeys, Spec, SpecKeys
from gramfit.covariance import select_covariance
from gramfit.design.conflicts import (
    check_curve_keys,
    check_family_keys,
    check_formula_keys,
    check_formula_outputs,
)
from gramfit.design.mixed_conflicts import check_random_terms
from gramfit.errors import ConfigError, ErrorCollector, suggest_name
from gramfit.estimators import select_estimator
from gramfit.formula.curves import parse_spec_formula
from gramfit.formula.expression import parse_rowwise
from gramfit.formula.restrictions import parse_restrictions
from gramfit.steps.checks import check_steps
from gramfit.text import fold_name

# Every start of Snakemake checks the config. A larger grid's formulas wait for its first job.
_MAX_CHECKED_FORMULAS = 1000

Datasets = Mapping[str, Dataset | None]  # None for a dataset that failed validation


def check_config(raw_config: dict[str, Any]) -> Config:
    """Return the validated `raw_config`; raise one `ConfigError` that lists every error."""
    errors = ErrorCollector(ConfigError)
    with errors.collect_errors():
        config = validate_section(Config, raw_config)
    datasets = {
        name: _try_validate(Dataset, keys)
        for name, keys in _get_entries(raw_config, "datasets").items()
    }
    with errors.collect_errors():
        check_steps(datasets)
    for name, keys in _get_entries(raw_config, "models").items():
        if isinstance(keys, dict):
            _check_model(name, keys, datasets, errors)
    errors.raise_if_any()
    return config


def check_model(name: str, keys: ModelKeys, datasets: Datasets) -> None:
    """Raise one `ConfigError` that lists every error in the `keys` of model `name`."""
    errors = ErrorCollector(ConfigError)
    _check_model(name, keys, datasets, errors)
    errors.raise_if_any()


def _check_model(name: str, keys: ModelKeys, datasets: Datasets, errors: ErrorCollector) -> None:
    location, specs = f"models.{name}", []
    with errors.collect_errors():
        model = validate_section(Model, keys, location)
        with errors.collect_errors():
            _check_grid_keys(location, model, keys)
        specs = list(
            expand_model(name, keys, all_formulas=model.spec_count <= _MAX_CHECKED_FORMULAS)
        )
    if not specs:
        _check_valid_keys(location, keys, datasets, errors)
        return
    outputs = OutputResolver(keys)
    has_inference = any(select_estimator(spec).has_inference for spec in specs)
    for spec in specs:
        if not spec.dataset:
            with errors.collect_errors(f"{location}.dataset"):
                raise ConfigError(f"a dataset name is required. {suggest_name('', datasets)}")
        _check_spec(location, spec, outputs.get_output_keys(spec), datasets, errors)
        if not has_inference:
            with errors.collect_errors(location):
                _check_needs_no_inference(spec, outputs.get_output_keys(spec))


def _check_valid_keys(
    location: str, keys: ModelKeys, datasets: Datasets, errors: ErrorCollector
) -> None:
    """Check the remaining `keys` of a model in which some key failed validation."""
    shared_keys, defaults = _select_valid_keys(keys), {"dataset": "", "formula": "y ~ x"}
    for label, override in (_get_entries(keys, "specs") or {"": {}}).items():
        override_keys = override if isinstance(override, dict) else {}
        with errors.collect_errors():
            validate_section(SpecKeys, defaults | override_keys, f"{location}.specs.{label}")
        inherited = {key: value for key, value in shared_keys.items() if key not in override_keys}
        validated = validate_section(
            SpecKeys, defaults | inherited | _select_valid_keys(override_keys)
        )
        spec = Spec.model_construct(number=1, label=label, grid_values={}, **dict(validated))
        _check_spec(location, spec, validated, datasets, errors)


def _select_valid_keys(keys: ModelKeys) -> ModelKeys:
    return {
        key: value
        for key, value in keys.items()
        if not find_placeholders(value)
        and _try_validate(SpecKeys, {"dataset": "", "formula": ""} | {key: value})
    }


def _try_validate[SectionT: BaseModel](section: type[SectionT], raw_value: Any) -> SectionT | None:
    with contextlib.suppress(ConfigError):
        return validate_section(section, raw_value)
    return None


def _get_entries(keys: Mapping[str, Any], key: str) -> dict[str, Any]:
    entries = keys.get(key)
    return (
        {str(name): entry for name, entry in entries.items()} if isinstance(entries, dict) else {}
    )


def _check_grid_keys(location: str, model: Model, keys: ModelKeys) -> None:
    placeholders = find_placeholders(
        [value for key, value in keys.items() if key in SpecKeys.model_fields]
    )
    for key in model.grid:
        if key not in placeholders:
            hint = (
                suggest_name(key, placeholders)
                if placeholders
                else f"Write ${key} in one of the model's values."
            )
            raise ConfigError(f"{location}.grid.{key}: nothing uses ${key}. {hint}")


def _check_datasets(
    location: str, dataset_names: Mapping[str, str], datasets: Datasets, errors: ErrorCollector
) -> None:
    if not datasets:
        return
    for key, dataset in dataset_names.items():
        if dataset not in datasets:
            with errors.collect_errors(f"{location}.{key}"):
                raise ConfigError(f"unknown dataset {dataset!r}. {suggest_name(dataset, datasets)}")
    fitted, holdout = (datasets.get(dataset_names.get(key, "")) for key in ("dataset", "holdout"))
    if fitted and holdout and _has_shared_rows(fitted, holdout):
        with errors.collect_errors(f"{location}.holdout"):
            raise ConfigError(
                f"{dataset_names['holdout']!r} has rows that are fitted. "
                "Hold some out with {fraction: 0.2} or {where: ...}."
            )


def _has_shared_rows(first: Dataset, second: Dataset) -> bool:
    have_same_steps = first.steps == second.steps and first.parent == second.parent
    return have_same_steps and bool(first.parent or set(first.source) & set(second.source))


def _check_spec(
    location: str, spec: Spec, outputs: OutputKeys, datasets: Datasets, errors: ErrorCollector
) -> None:
    _check_datasets(location, spec.get_dataset_names(outputs), datasets, errors)
    formula = None
    with errors.collect_errors(f"{location}.formula", spec.label):
        formula = parse_spec_formula(spec)
    conditions = {"where": spec.where, "holdout.where": spec.holdout and spec.holdout.where}
    for key, condition in conditions.items():
        with errors.collect_errors(f"{location}.{key}", spec.label):
            parse_rowwise(condition or "1")
    for name, equations in outputs.hypotheses.items():
        for equation in equations:
            with errors.collect_errors(f"{location}.hypotheses.{name}", spec.label):
                parse_restrictions(equation)
    with errors.collect_errors(f"{location}.adjust"):
        is_for_means = (
            outputs.adjust in ("tukey", "dunnett") and "adjust" in outputs.model_fields_set
        )
        if is_for_means and outputs.focus and not outputs.means:
            raise ConfigError(
                f"{outputs.adjust} is for pairs of means. For a screen, use BH or holm."
            )
    with errors.collect_errors(location, spec.label):
        if conflict := select_covariance(spec).find_conflict(spec):
            raise ConfigError(conflict)
        if spec.lasso and spec.cv and spec.cv.loo:
            raise ConfigError("the lasso has no formula for `cv: loo`. Use folds, as in `cv: 10`.")
        if spec.lasso and {"normal_equations", "projection"}.intersection(outputs.export):
            raise ConfigError("the lasso has no normal equations and no projection to `export`")
        if spec.cv and spec.cv.column and fold_name(spec.cv.column) in map(fold_name, spec.by):
            raise ConfigError("with the same column for `by` and `cv`, each fit has one fold")
    if formula:
        with errors.collect_errors(location, spec.label):
            check_random_terms(spec, formula, outputs)
            check_formula_keys(spec, formula)
        with errors.collect_errors(location, spec.label):
            check_formula_outputs(outputs, formula)
        with errors.collect_errors(location, spec.label):
            check_family_keys(spec, formula, outputs)
        with errors.collect_errors(location, spec.label):
            check_curve_keys(spec, outputs)


def _check_needs_no_inference(spec: Spec, outputs: OutputKeys) -> None:
    requested = {
        "vcov": (spec.vcov and select_covariance(spec).needs_scores) or "vcov" in outputs.export,
        "hypotheses": outputs.hypotheses,
        "anova": outputs.anova in (2, 3),
    }
    for key in filter(requested.get, requested):
        raise ConfigError(f"`{select_estimator(spec).name}` gives no inference, so remove `{key}`")
