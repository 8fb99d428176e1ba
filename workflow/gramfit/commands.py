"""`gramfit fit` and `gramfit predict`: the Python interface, with flags from the config schema."""

import argparse
import sys
from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo

import gramfit
from gramfit.config.dataset import Dataset
from gramfit.config.loading import parse_flag_value
from gramfit.config.model import Model
from gramfit.config.spec import Prediction
lazy from gramfit.parallel import use_all_cores
lazy from gramfit.tables.csv_writer import format_csv_header, format_csv_rows

# These are positional arguments, or concern only a workflow's other datasets, files and jobs.
_KEYS_WITHOUT_FLAGS = {
    "formula", "source", "dataset", "parent", "predict", "export", "plots", "shards",
}  # fmt: skip
_FIT_FIELDS = {
    key: field
    for key, field in (Model.model_fields | Dataset.model_fields).items()
    if key not in _KEYS_WITHOUT_FLAGS
}
_PREDICT_FIELDS = Prediction.model_fields | {
    key: Dataset.model_fields[key] for key in ("types", "read", "id", "steps")
}
_DATA_HELP = "a file, or a glob in quotes"
_EPILOG = "A value is written as in the config: --vcov '{cluster: firm}', --by '[site, year]'."


def configure_fit_parser(parser: argparse.ArgumentParser) -> None:
    """Add the arguments and the handler of `gramfit fit` to `parser`."""
    parser.description = "Fit one model."
    parser.add_argument("data", help=_DATA_HELP)
    parser.add_argument("formula", help='such as "y ~ x + C(g) | firm"')
    parser.add_argument("--save", metavar="FILE", help="write the model, for `gramfit predict`")
    _add_flags(parser, _FIT_FIELDS)
    parser.set_defaults(handler=_print_fit)


def configure_predict_parser(parser: argparse.ArgumentParser) -> None:
    """Add the arguments and the handler of `gramfit predict` to `parser`."""
    parser.description = "Print a saved model's predictions as CSV."
    parser.add_argument("model", help="a .gramfit file")
    parser.add_argument("data", help=_DATA_HELP)
    _add_flags(parser, _PREDICT_FIELDS)
    parser.set_defaults(handler=_print_predictions)


def _print_fit(options: argparse.Namespace) -> None:
    results = gramfit.fit(options.formula, options.data, **_parse_flags(options, _FIT_FIELDS))
    print(results)
    if options.save:
        results.save(options.save)


def _print_predictions(options: argparse.Namespace) -> None:
    results, settings = gramfit.load(options.model), _parse_flags(options, _PREDICT_FIELDS)
    with use_all_cores():
        header, csv_blocks = results.stream_predictions(options.data, settings, format_csv_rows)
        first_block = next(csv_blocks)  # so that an error in the data prints no header
        sys.stdout.buffer.writelines([format_csv_header(header), first_block])
        sys.stdout.buffer.writelines(csv_blocks)


def _add_flags(parser: argparse.ArgumentParser, fields: Mapping[str, FieldInfo]) -> None:
    """Add a flag for each config key in `fields`, with the key's description as its help."""
    parser.epilog = _EPILOG
    for key, field in fields.items():
        flag, help_text = _format_flag(key), (field.description or "").replace("%", "%%")
        if field.annotation is bool and not field.default:
            parser.add_argument(flag, dest=key, action="store_const", const="true", help=help_text)
        else:
            parser.add_argument(flag, dest=key, help=help_text)


def _parse_flags(options: argparse.Namespace, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """Return the value of each of the `fields` whose flag was given, parsed as YAML."""
    return {
        key: parse_flag_value(raw_value, _format_flag(key))
        for key in fields
        if (raw_value := getattr(options, key)) is not None
    }


def _format_flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
