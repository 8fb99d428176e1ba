"""The tables with a row for each row of data, streamed a block at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit import tuning
from gramfit.config.spec import Prediction
from gramfit.data.rows import Block, RowReader, Shard
from gramfit.data.table import Table
from gramfit.design.encoder import Encoder
from gramfit.inference.influence import compute_fitted_values, compute_hat_matrix
from gramfit.inference.prediction import FittedRegression, Predictor
from gramfit.passes.base import map_blocks, run_pass
from gramfit.passes.fitted_rows import FittedRowsPass
from gramfit.solving.prediction_encoder import choose_encoder
from gramfit.solving.solved_design import SolvedDesign
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.replay import replay_steps
from gramfit.tables.csv_writer import KEY_COLUMNS, disambiguate_column_names
from gramfit.tables.key_columns import build_numeric_columns, build_text_column
from gramfit.tables.predictions import ROW_MASK_COLUMN, BlockPredictor, SpecSelection

FITTED_COLUMNS = ("observed", "fitted", "residual", "leverage", "std_residual", "cooks_distance")
# The rows of a block that the table shows, and each regression's columns for them.
BlockColumns = tuple[Block, Iterator[list[pl.Series]]]


@dataclass(frozen=True)
class RowTable[Chunk]:
    """A table that has `columns` after its keys, row number and ids."""

    model_name: str
    id_names: list[str]
    columns: tuple[str, ...]
    shard: Shard
    convert_chunk: Callable[[pl.DataFrame], Chunk]  # runs in the pass's threads
    replicate_names: tuple[str, ...] = ()  # the columns that label unknowns, written as ids are

    @property
    def header(self) -> list[str]:
        return [*KEY_COLUMNS, "row", *self._id_columns.values(), *self.columns]

    @property
    def _id_columns(self) -> dict[str, str]:
        names = list(dict.fromkeys([*self.id_names, *self.replicate_names]))
        return disambiguate_column_names(names, ["row", *self.columns], "data_")

    def stream_fitted(
        self, solved: SolvedDesign, regressions: list[FittedRegression]
    ) -> Iterator[Chunk]:
        design, precision = solved.design, _get_max_precision(regressions)
        effects = solved.grams.effects
        encoder = choose_encoder(
            design.encoder, (regression.transform for regression in regressions)
        )

        def compute_columns(block: Block) -> BlockColumns:
            encoded = encoder.encode(design.split_block(block)[0], precision, effects)
            return encoded.block, (
                build_numeric_columns(compute_fitted_values(regression, encoder, encoded, effects))
                for regression in regressions
            )

        return self._stream(compute_columns, design.rows, encoder, regressions)

    def stream_predictions(
        self, predictor: Predictor, table: Table, options: Prediction, spec_selection: SpecSelection
    ) -> Iterator[Chunk]:
        if not (regressions := spec_selection.filter_regressions(predictor.regressions)):
            return iter(())
        prediction_encoder = predictor.prediction_encoder.adapt_to_transforms(
            regression.transform for regression in regressions
        )
        block_predictor = BlockPredictor(
            prediction_encoder, _get_max_precision(regressions), options, spec_selection
        )

        def compute_columns(block: Block) -> BlockColumns:
            new_block = block_predictor.encode(block)
            return block, (
                block_predictor.build_columns(regression, new_block) for regression in regressions
            )

        table = replay_steps(table, predictor.history)
        rows = create_new_rows(
            block_predictor.prepare_table(table, regressions, predictor.history),
            prediction_encoder.encoder.schema,
        )
        block_predictor = block_predictor.pool_replicates(rows, regressions)
        return self._stream(compute_columns, rows, prediction_encoder.encoder, regressions)

    def stream_design(
        self, solved: SolvedDesign, regressions: list[FittedRegression], terms: Mapping[str, str]
    ) -> Iterator[Chunk]:
        design = solved.design

        def compute_columns(block: Block) -> BlockColumns:
            x = design.encoder.build_unshifted_matrix(fitted_block := design.split_block(block)[0])
            return fitted_block, (
                [
                    pl.Series(terms[name], x[column_index])
                    for name, column_index in zip(
                        regression.coefficient_names, regression.column_indices
                    )
                ]
                for regression in regressions
            )

        return self._stream(compute_columns, design.rows, design.encoder, regressions)

    def build_projection(
        self, encoder: Encoder, regressions: list[FittedRegression], block: Block
    ) -> list[Chunk]:
        """Return the chunks of the hat matrix. `block` must hold all the fitted rows."""
        encoded, names = (
            encoder.encode(block, _get_max_precision(regressions)),
            format_row_numbers(block),
        )
        columns = (
            build_numeric_columns(dict(zip(names, compute_hat_matrix(regression, encoded).T)))
            for regression in regressions
        )
        return self._build_chunks((block, columns), encoder, regressions)

    def _stream(
        self,
        compute_columns: Callable[[Block], BlockColumns],
        rows: RowReader,
        encoder: Encoder,
        regressions: list[FittedRegression],
    ) -> Iterator[Chunk]:
        def process_block(block: Block) -> list[Chunk]:
            return self._build_chunks(compute_columns(block), encoder, regressions)

        cells_per_row = len(regressions) * len(self.header) + encoder.cells_per_row
        block_row_count = max(tuning.ROW_TABLE_CELLS // cells_per_row, 64)
        for chunks in map_blocks(process_block, rows, block_row_count, "writing rows", self.shard):
            yield from chunks

    def _build_chunks(
        self, block_columns: BlockColumns, encoder: Encoder, regressions: list[FittedRegression]
    ) -> list[Chunk]:
        block, columns_by_regression = block_columns
        zeros = np.zeros(len(block), np.intp)
        labels = [*encoder.group_labels, ""]  # the last is for an unseen group
        groups = encoder.groups.find_codes(block) % len(labels) if encoder.groups else zeros
        shared_columns = [
            build_text_column("model", [self.model_name], zeros),
            build_text_column("group", labels, groups),
        ]
        shared_columns += [pl.Series("row", block.row_indices + 1), *self._iter_id_columns(block)]
        null_column, header, chunks = pl.Series(dtype=pl.Float64).clear(len(block)), self.header, []
        for regression, columns in zip(regressions, columns_by_regression):
            key = regression.key
            keys = [
                pl.Series("spec", zeros + key.spec),
                build_text_column("response", [key.response], zeros),
            ]
            keys.append(build_text_column("spec_label", [key.spec_label], zeros))
            columns_by_name = {column.name: column for column in (*shared_columns, *keys, *columns)}
            chunk = pl.DataFrame({name: columns_by_name.get(name, null_column) for name in header})
            chunks.append(
                self.convert_chunk(
                    chunk.filter(columns_by_name[ROW_MASK_COLUMN])
                    if ROW_MASK_COLUMN in columns_by_name
                    else chunk
                )
            )
        return chunks

    def _iter_id_columns(self, block: Block) -> Iterator[pl.Series]:
        table, positions = block.reader.table, block.row_indices
        start, stop = (positions[0], positions[-1] + 1) if len(block) else (0, 0)
        for name, column in self._id_columns.items():
            if name in (*table.settings.id, *self.replicate_names) and table.has_column(name):
                yield (
                    table.read_text(table.find_column(name), start, stop)
                    .gather(positions - start)
                    .alias(column)
                )


def _get_max_precision(regressions: list[FittedRegression]) -> int:
    return max(regression.transform.precision for regression in regressions)


def collect_fitted_rows(solved: SolvedDesign) -> Block:
    rows_pass = FittedRowsPass(solved.design)
    return rows_pass.finalize_total(run_pass(rows_pass))


def format_row_numbers(block: Block) -> list[str]:
    return [str(row) for row in block.row_indices + 1]
