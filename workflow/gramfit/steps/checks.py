"""Validation of dataset steps that needs no data."""

from collections.abc import Mapping

from gramfit.config.dataset import Dataset, check_no_cycle
from gramfit.errors import ConfigError, ErrorCollector, suggest_name
from gramfit.formula.cross_row_calls import has_lags, parse_step_expression


def check_steps(datasets: Mapping[str, Dataset | None]) -> None:
    """Raise `ConfigError` for invalid steps. A None in `datasets` failed schema validation."""
    errors = ErrorCollector(ConfigError)
    valid_datasets = {name: dataset for name, dataset in datasets.items() if dataset}
    with errors.collect_errors():
        check_no_cycle(valid_datasets)
    for name, dataset in valid_datasets.items():
        for location, input_name in dataset.inputs.items():
            with errors.collect_errors(f"datasets.{name}{location}"):
                if input_name not in datasets:
                    raise ConfigError(
                        f"unknown dataset {input_name!r}. {suggest_name(input_name, datasets)}"
                    )
        for step_number, step in enumerate(dataset.steps, 1):
            for expression in step.expressions:
                with errors.collect_errors(f"datasets.{name}, step {step_number} ({step.kind})"):
                    # A panel that is inherited is known only once its parent is prepared.
                    if has_lags(parse_step_expression(expression)) and not (
                        dataset.panel or dataset.parent
                    ):
                        raise ConfigError(
                            f"{expression} needs a `panel`, as {{unit: firm, time: year}}"
                        )
    errors.raise_if_any()
