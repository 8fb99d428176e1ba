"""A self-contained model: its tables and its predictors, without any row of its data."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.design.plan import Design
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.model_selection import COMPARISON_KEYS
from gramfit.inference.prediction import Predictor
from gramfit.saved.archive import read_archive, write_archive
from gramfit.saved.groups import drop_unfitted_groups
from gramfit.saved.history import deserialize_step, reduce_history, serialize_step
from gramfit.saved.predictors import deserialize_predictor, serialize_predictor
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.registry import build_table, select_regression_tables


@dataclass(frozen=True)
class SavedModel:
    """The contents of a saved model file."""

    name: str
    tables: dict[str, pl.DataFrame]
    predictors: list[Predictor]
    dataset_settings: dict[str, Any]  # the dataset keys that also apply to new rows
    confidence: float | None  # the confidence level; None if the specs differ

    @classmethod
    def from_fitted_model(cls, model: FittedModel, outputs: OutputResolver) -> SavedModel:
        """Return the saved form of `model`, which must have its covariate statistics."""
        tables = build_main_tables(model, outputs=outputs)
        tables["metrics"] = tables["metrics"].drop(COMPARISON_KEYS)
        tables |= {
            name: build_table(name, model, outputs)
            for name in _list_optional_tables(model, outputs)
        }
        tables, predictors = drop_unfitted_groups(tables, _build_predictors(model))
        dataset_settings = model.plan.designs[0].rows.table.settings.dump_new_row_settings()
        return cls(model.name, tables, predictors, dataset_settings, model.plan.confidence)

    def save(self, path: Path) -> None:
        histories = {_get_dataset(predictor): predictor.history for predictor in self.predictors}
        contents = {
            "name": self.name,
            "tables": list(self.tables),
            "reading": self.dataset_settings,
            "confidence": self.confidence,
            "predictors": list(map(serialize_predictor, self.predictors)),
            "steps": {name: list(map(serialize_step, steps)) for name, steps in histories.items()},
        }
        write_archive(path, contents, self.tables)

    @classmethod
    def load(cls, path: Path) -> SavedModel:
        with read_archive(path) as (stored, tables):
            stored_steps = stored.get("steps", {})  # version 1 has none
            histories = {
                name: tuple(map(deserialize_step, steps)) for name, steps in stored_steps.items()
            }
            predictors = [
                replace(predictor, history=histories.get(_get_dataset(predictor), ()))
                for predictor in map(deserialize_predictor, stored["predictors"])
            ]
            return cls(stored["name"], tables, predictors, stored["reading"], stored["confidence"])


def _get_dataset(predictor: Predictor) -> str:
    return predictor.prediction_encoder.encoder.schema.dataset


def _build_predictors(model: FittedModel) -> list[Predictor]:
    """Return the predictors of `model`, each with the reduced history of its dataset."""
    designs: dict[str, list[Design]] = defaultdict(list)
    for solved in model.solved_designs:
        designs[solved.design.encoder.schema.dataset].append(solved.design)
    histories = {name: reduce_history(dataset_designs) for name, dataset_designs in designs.items()}
    return [
        replace(predictor, history=histories[_get_dataset(predictor)])
        for predictor in model.build_predictors()
    ]


def _list_optional_tables(model: FittedModel, outputs: OutputResolver) -> list[str]:
    """Return the optional table names that the workflow would write, except per-row ones."""
    tables = select_regression_tables(model.plan.regressions, outputs)
    return [table.name for table in tables if not table.is_per_row]
