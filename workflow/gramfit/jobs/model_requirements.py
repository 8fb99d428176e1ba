"""The datasets, outputs and resources that a model requires, derived without reading data."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gramfit import limits
from gramfit.config.expansion import ModelKeys, OutputResolver, expand_model, iter_covering_formulas
from gramfit.config.schema import Config
from gramfit.covariance import select_covariance
from gramfit.errors import GramfitError
from gramfit.formula.functions import SHIFT_FUNCTIONS, SPLINES
from gramfit.formula.parse import Formula, parse_unbound
from gramfit.tables.registry import select_tables

SAVED_MODEL = "model.gramfit"
_ROW_KEYS_MEMORY_FRACTION = 0.6  # memory for fixed effects or knots, as a fraction of the data size
_LAGS_MEMORY_FRACTION = 2.0  # likewise, for the panel's keys and a few lags
_SHARDED_ROUNDS = 4  # a scan, the Gram pass, a rescan or a more precise Gram pass, and the scores
_REWEIGHTED_ROUNDS = 16  # each iteration takes one
_RESPONSE_PATTERN = re.compile(r"\bcolumns\s*\(.*~", re.DOTALL)


@dataclass(frozen=True)
class ModelRequirements:
    """What the rules need to know about a model to schedule its jobs."""

    training_datasets: list[str]  # the datasets that it is fitted to
    holdout_datasets: list[str]  # its hold-out datasets
    prediction_datasets: list[str]  # the datasets that it predicts
    tables: list[str]  # the optional tables
    is_saved: bool
    spec_count: int
    is_screen: bool  # if so, its specs repeat for a number of columns that depends on the data
    shard_count: int  # the shard count of the passes that fit it
    row_shard_count: int  # the shard count of its per-row tables
    memory_fraction: float  # peak memory, as a fraction of the data size
    has_plots: bool
    is_reweighted: bool

    @property
    def round_count(self) -> int:
        """The number of rounds that rules compute. Rule `fit` runs any further ones itself."""
        if self.shard_count == 1:
            return 1
        return _REWEIGHTED_ROUNDS if self.is_reweighted else _SHARDED_ROUNDS

    @property
    def datasets(self) -> set[str]:
        return {*self.training_datasets, *self.holdout_datasets, *self.prediction_datasets}

    @property
    def optional_files(self) -> list[str]:
        csv_files = [f"{table}.csv" for table in self.tables]
        return [*csv_files, SAVED_MODEL] if self.is_saved else csv_files


def derive_requirements(config: Config, name: str, keys: ModelKeys) -> ModelRequirements:
    """Return the requirements of model `name`, whose raw config is `keys`."""
    model, outputs = config.models[name], OutputResolver(keys)
    specs = list(expand_model(name, keys, all_formulas=False))
    requested_outputs = [outputs.get_output_keys(spec) for spec in specs]
    formula_texts = list(
        iter_covering_formulas(model) if model.grid else (spec.formula for spec in specs)
    )
    formulas = list(_parse_valid_formulas(formula_texts))
    has_effects = any(formula.effects or formula.random_terms for formula in formulas)
    factors = [
        factor for formula in formulas for factor in formula.factors + formula.instrument_factors
    ]
    transform_nodes = (node for factor in factors for node in factor.node.transforms)
    stores_row_keys = has_effects or any(node.op in SPLINES for node in transform_nodes)
    columns = (name for factor in factors for name in factor.columns)
    has_lags = any(
        name.startswith(tuple(f"{shift}(" for shift in SHIFT_FUNCTIONS)) for name in columns
    )
    has_specs = bool(model.spec_count > 1 or model.grid or model.specs)

    def list_datasets(*roles: str) -> list[str]:
        role_maps = (
            spec.get_dataset_names(requested) for spec, requested in zip(specs, requested_outputs)
        )
        return list(
            dict.fromkeys(names[role] for names in role_maps for role in roles if role in names)
        )

    def get_max_shard_count(*roles: str) -> int:
        return min(
            max(config.datasets[dataset].shards for dataset in list_datasets(*roles)),
            limits.MAX_SHARDS,
        )

    return ModelRequirements(
        training_datasets=list_datasets("dataset"),
        holdout_datasets=list_datasets("holdout"),
        prediction_datasets=list_datasets("predict"),
        tables=[table.name for table in select_tables(requested_outputs, formulas, has_specs)],
        is_saved=any("model" in requested.export for requested in requested_outputs),
        spec_count=model.spec_count,
        is_screen=any(axis.columns for axis in model.grid.values())
        or any(_RESPONSE_PATTERN.search(text) for text in formula_texts),
        shard_count=get_max_shard_count("dataset", "holdout"),
        row_shard_count=get_max_shard_count("dataset", "predict"),
        memory_fraction=max(
            _ROW_KEYS_MEMORY_FRACTION * stores_row_keys,
            *(select_covariance(spec).memory_fraction for spec in specs),
        )
        + _LAGS_MEMORY_FRACTION * has_lags,
        is_reweighted=any(spec.family_name or spec.is_nonlinear for spec in specs),
        has_plots=any(requested.plots for requested in requested_outputs),
    )


def _parse_valid_formulas(formulas: Iterable[str]) -> Iterator[Formula]:
    for text in dict.fromkeys(formulas):
        with contextlib.suppress(GramfitError):  # in a huge grid, the model's first job reports it
            yield parse_unbound(text)
