"""The optional tables, each streamed as a header and a sequence of chunks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.config.spec import Predict, Spec
from gramfit.data.rows import ALL_ROWS, Shard
from gramfit.data.table import Table
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.prediction import FittedRegression, Predictor
from gramfit.solving.solved_design import SolvedDesign
from gramfit.tables import in_memory
from gramfit.tables.csv_writer import KEY_COLUMNS, create_empty_table, iter_slices
from gramfit.tables.fixed_effects import iter_fixed_effect_chunks
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.per_row import FITTED_COLUMNS, RowTable, collect_fitted_rows, format_row_numbers
from gramfit.tables.predictions import SpecSelection, list_prediction_columns, list_replicate_names
from gramfit.tables.random_effects import RANDOM_EFFECT_COLUMNS, iter_random_effect_chunks

type TableStream[Chunk] = tuple[list[str], Iterable[Chunk]]


@dataclass(frozen=True)
class TableStreamer[Chunk]:
    """Streams the optional tables of `model`, converting each chunk with a callback."""

    model: FittedModel
    outputs: OutputResolver
    prediction_tables: Mapping[str, Table]  # by the dataset's name
    convert_chunk: Callable[[pl.DataFrame], Chunk]
    shard: Shard = ALL_ROWS  # the rows to write in a per-row table

    def stream_frame(self, table: pl.DataFrame) -> TableStream[Chunk]:
        return table.columns, map(self.convert_chunk, iter_slices(table))

    def stream_fixed_effects(self) -> TableStream[Chunk]:
        return [*KEY_COLUMNS, "effect", "level", "estimate"], map(
            self.convert_chunk, iter_fixed_effect_chunks(self.model)
        )

    def stream_random_effects(self) -> TableStream[Chunk]:
        chunks = iter_random_effect_chunks(self.model)
        return [*KEY_COLUMNS, *RANDOM_EFFECT_COLUMNS], map(self.convert_chunk, chunks)

    def stream_fitted(self) -> TableStream[Chunk]:
        table, exports = (
            self._create_row_table(FITTED_COLUMNS),
            self._iter_exported_designs("fitted"),
        )
        return table.header, (
            chunk for arguments in exports for chunk in table.stream_fitted(*arguments)
        )

    def stream_design(self) -> TableStream[Chunk]:
        terms, exports = (
            in_memory.map_term_columns(self.model.plan),
            self._iter_exported_designs("design"),
        )
        table = self._create_row_table(tuple(terms.values()))
        return table.header, (
            chunk for arguments in exports for chunk in table.stream_design(*arguments, terms)
        )

    def stream_projection(self) -> TableStream[Chunk]:
        exports = [
            (solved.design.encoder, regressions, collect_fitted_rows(solved))
            for solved, regressions in self._iter_exported_designs("projection")
        ]
        row_labels = sorted(
            {name for _, _, block in exports for name in format_row_numbers(block)}, key=int
        )
        table = self._create_row_table(tuple(row_labels))
        return table.header, (
            chunk for arguments in exports for chunk in table.build_projection(*arguments)
        )

    def stream_predictions(self) -> TableStream[Chunk]:
        specs_by_options: dict[Predict, list[Spec]] = defaultdict(list)
        for spec in (regression.spec for regression in self.model.plan.regressions):
            if options := self.outputs.get_output_keys(spec).predict:
                specs_by_options[options].append(spec)
        table = replace(
            self._create_row_table(list_prediction_columns(specs_by_options)),
            id_names=_list_id_columns(self.prediction_tables.values()),
            replicate_names=list_replicate_names(specs_by_options),
        )
        metrics = (
            build_main_tables(self.model, ("metrics",), self.outputs)["metrics"]
            if any(options.spec for options in specs_by_options)
            else pl.DataFrame()
        )

        def iter_chunks() -> Iterator[Chunk]:
            selections = {
                options: SpecSelection.from_metrics(options.spec, metrics)
                for options in specs_by_options
            }
            for design_index, solved in enumerate(self.model.solved_designs):
                for options, specs in specs_by_options.items():
                    if regressions := self._select_regressions(design_index, specs):
                        history = solved.design.rows.table.history
                        predictor = Predictor(
                            solved.create_prediction_encoder(), regressions, history
                        )
                        new_table = self.prediction_tables[options.dataset]
                        yield from table.stream_predictions(
                            predictor, new_table, options, selections[options]
                        )

        return table.header, iter_chunks()

    def _create_row_table(self, columns: tuple[str, ...]) -> RowTable[Chunk]:
        ids = _list_id_columns(design.rows.table for design in self.model.plan.designs)
        return RowTable(self.model.name, ids, columns, self.shard, self.convert_chunk)

    def _iter_exported_designs(
        self, name: str
    ) -> Iterator[tuple[SolvedDesign, list[FittedRegression]]]:
        for design_index, solved in enumerate(self.model.solved_designs):
            specs = (regression.spec for regression in solved.design.regressions)
            if regressions := self._select_regressions(
                design_index, [spec for spec in specs if self.outputs.has_export(spec, name)]
            ):
                yield solved, regressions

    def _select_regressions(self, design_index: int, specs: list[Spec]) -> list[FittedRegression]:
        spec_numbers = {spec.number for spec in specs}
        regressions = self.model.list_fitted_regressions(design_index) if spec_numbers else []
        return [regression for regression in regressions if regression.key.spec in spec_numbers]


def concat_chunks(header: list[str], chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(list(chunks) or [create_empty_table(header)], how="vertical_relaxed")


def _list_id_columns(tables: Iterable[Table]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table.settings.id))
