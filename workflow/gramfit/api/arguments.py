"""Conversion of the arguments of `gramfit.fit` to validated model keys and datasets."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gramfit.api.sources import DatasetSource
from gramfit.config.dataset import Dataset, sort_with_dependencies
from gramfit.config.expansion import ModelKeys
from gramfit.config.loading import convert_to_builtin_types
from gramfit.config.model import Model
from gramfit.config.placeholders import find_placeholders
from gramfit.data.table import Table
from gramfit.design.plan import FitPlan
from gramfit.errors import ConfigError, GramfitError, suggest_name
from gramfit.fitting.config_checks import check_model
from gramfit.reading.column_projection import (
    compute_projected_columns,
    extract_column_patterns,
    find_unprojected_indices,
)
from gramfit.steps.checks import check_steps
from gramfit.steps.derive import list_dependencies

_DEFAULT_DATASET = "data"
_DATASET_KEYS = Dataset.model_fields.keys() - {"source", "parent", "export"}
_VALID_KEYS = [
    *(key for key in Model.model_fields if key != "formula"),
    *sorted(_DATASET_KEYS),
    "datasets",
]


@dataclass(frozen=True)
class FitRequest:
    """The validated model keys and dataset sources of one call of `gramfit.fit`."""

    model_keys: ModelKeys
    datasets: dict[str, DatasetSource]

    @classmethod
    def from_arguments(
        cls, name: str, formula: str, data: Any, keywords: Mapping[str, Any]
    ) -> FitRequest:
        if not isinstance(formula, str):
            raise ConfigError(
                f"`formula` must be a string, got {type(formula).__name__}. "
                'Pass the formula first: gramfit.fit("y ~ x", data)'
            )
        for key in keywords:
            if key not in _VALID_KEYS:
                hint = Model.key_hints.get(key) or suggest_name(key, _VALID_KEYS)
                raise ConfigError(f"unknown key {key!r}. {hint}")
        registry = _NamedDatasets(data, keywords)
        keys = {key: value for key, value in keywords.items() if key in Model.model_fields}
        keys = convert_to_builtin_types(
            registry.replace_sources({"dataset": _DEFAULT_DATASET, "formula": formula} | keys)
        )
        key_prefix, settings = (
            f"models.{name}",
            {key: source.settings for key, source in registry.sources.items()},
        )
        check_steps(settings)
        try:
            check_model(name, keys, settings)
        except ConfigError as error:
            # Strip the `models.<name>` prefix, as there is no config file to refer to.
            raise ConfigError(
                re.sub(rf"(?m)^{re.escape(key_prefix)}(\.|: | )", "", str(error))
            ) from None
        return cls(keys, registry.sources)

    def read_datasets(self) -> dict[str, Table]:
        """Read and prepare every dataset, in dependency order."""
        tables: dict[str, Table] = {}
        settings = {name: dataset.settings for name, dataset in self.datasets.items()}
        projected_columns = compute_projected_columns(
            dict.fromkeys(settings, extract_column_patterns(self.model_keys)), settings
        )
        for name in sort_with_dependencies(settings, settings):
            tables[name] = self.datasets[name].read(
                name, tables, projected_columns[name], copy=True
            )
        return tables

    def load_columns(self, tables: Mapping[str, Table], plan: FitPlan) -> None:
        """Convert, and so copy, every column of a frame that a lazy table or figure may read."""
        frame_names = [name for name, dataset in self.datasets.items() if dataset.frame is not None]
        names = extract_column_patterns(
            [self.model_keys, *(table.settings.model_dump() for table in tables.values())]
        )
        for design in plan.designs if len(tables) > 1 else ():  # else the fit has read them
            names.update(
                list_dependencies(design.sample.required_columns, design.encoder.schema.panel)
            )
        names.update(
            name for table in tables.values() for step in table.history for name in step.inputs
        )
        for name in frame_names:
            table = tables[name]
            # New rows that repeat the fitted steps are recomputed from the source table.
            for source in (
                table,
                *(step.start_table for step in table.history[:1] if step.start_table),
            ):
                for index in set(range(len(source.names))) - find_unprojected_indices(
                    source.names, names
                ):
                    with contextlib.suppress(GramfitError):  # it is raised if the column is used
                        source.get_column(index)


class _NamedDatasets:
    """Assigns a dataset name to each frame or path passed where the config expects a name."""

    def __init__(self, data: Any, keywords: Mapping[str, Any]) -> None:
        fitted_source = DatasetSource.from_argument(
            data, {key: keywords[key] for key in _DATASET_KEYS & set(keywords)}
        )
        self._inherited = fitted_source.settings.dump_new_row_settings()
        if not isinstance(extra_datasets := keywords.get("datasets") or {}, Mapping):
            raise ConfigError(
                "datasets: expected a dict of names to frames or paths, "
                f"got {type(extra_datasets).__name__}"
            )
        if _DEFAULT_DATASET in extra_datasets:
            raise ConfigError(f"datasets: {_DEFAULT_DATASET!r} is reserved for the second argument")
        self.sources = {_DEFAULT_DATASET: fitted_source}
        self.sources |= {
            name: DatasetSource.from_argument(value, {}) for name, value in extra_datasets.items()
        }

    def replace_sources(self, keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Return `keys` with each frame or path replaced by a name, and record its source."""
        replaced = dict(keys)
        for key in ("dataset", "predict", "holdout"):
            if _is_data_source(value := keys.get(key)) and not self._is_dataset_name(value):
                replaced[key] = prefix + key
                self.sources[prefix + key] = DatasetSource.from_argument(value, {}, self._inherited)
            elif isinstance(value, Mapping) and "dataset" in value:
                replaced[key] = self.replace_sources(value, f"{prefix}{key} ")
        if isinstance(specs := keys.get("specs"), Mapping):
            replaced["specs"] = {
                label: self.replace_sources(spec, f"{label} ")
                if isinstance(spec, Mapping)
                else spec
                for label, spec in specs.items()
            }
        return replaced

    def _is_dataset_name(self, value: Any) -> bool:
        return isinstance(value, str) and (value in self.sources or bool(find_placeholders(value)))


def _is_data_source(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "source" in value or "from" in value
    return isinstance(value, str | os.PathLike | list | tuple) or hasattr(type(value), "columns")
