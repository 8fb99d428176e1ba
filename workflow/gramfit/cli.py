"""The `gramfit` command. Each subcommand imports only what it needs."""

import argparse
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy import json
lazy import shutil

lazy from snakemake.cli import main as run_snakemake

from gramfit import GramfitError, __version__
from gramfit.errors import describe_os_error
from gramfit.interrupts import exit_by_sigint, exit_on_sigint
lazy from gramfit import commands
lazy from gramfit.config.schema import build_json_schema
lazy from gramfit.jobs.config_discovery import CONFIG_FILES_KEY
lazy from gramfit.jobs.log_filter import hide_profile_line, shorten_disk_full_errors
lazy from gramfit.jobs.workers import get_shared_pool
lazy from gramfit.parallel import count_usable_cores

_PACKAGE_DIRECTORY = Path(__file__).parent
# Laid out as a checkout: inside an installed package, or else the checkout itself.
ROOT = (
    _PACKAGE_DIRECTORY / "bundled"
    if (_PACKAGE_DIRECTORY / "bundled").exists()
    else _PACKAGE_DIRECTORY.parents[1]
)
_STARTER_PATTERNS = ("config/**/*", "data/*", "profiles/slurm/*")


class _SubcommandParser(argparse.ArgumentParser):
    """Calls `configure` only if its subcommand is chosen, since the schema is slow to import."""

    def __init__(
        self, configure: Callable[[argparse.ArgumentParser], None] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._configure = configure

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if configure := self._configure:
            self._configure = None
            configure(self)
        return super().parse_known_args(args, namespace)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Every subcommand but `run` sets `handler`, a function of the options."""
    parser = argparse.ArgumentParser(prog="gramfit", description="Reproducible regressions.")
    parser.add_argument("--version", action="version", version=f"gramfit {__version__}")
    subparsers = parser.add_subparsers(
        dest="command", required=True, parser_class=_SubcommandParser
    )

    init_parser = subparsers.add_parser("init", help="write a starter project")
    init_parser.add_argument("directory", nargs="?", default=".", type=Path)
    init_parser.set_defaults(handler=lambda options: write_starter_project(options.directory))

    run_parser = subparsers.add_parser(
        "run",
        help="run the workflow here; takes any of Snakemake's flags",
        add_help=False,
        allow_abbrev=False,
    )
    # Snakemake would parse config files itself first, and show its errors as tracebacks.
    run_parser.add_argument("--configfile", "--configfiles", nargs="+", action="extend", default=[])
    run_parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])

    subparsers.add_parser(
        "fit",
        help='print one model\'s summary: gramfit fit data.csv "y ~ x"',
        configure=lambda fit_parser: commands.configure_fit_parser(fit_parser),
    )
    subparsers.add_parser(
        "predict",
        help="print a saved model's predictions as CSV",
        configure=lambda predict_parser: commands.configure_predict_parser(predict_parser),
    )
    schema_parser = subparsers.add_parser("schema", help="print the config's JSON Schema")
    schema_parser.set_defaults(handler=lambda _: print(json.dumps(build_json_schema(), indent=2)))
    return parser


def main(arguments: list[str] | None = None) -> None:
    """Run the subcommand in `arguments`, which defaults to the process's arguments."""
    try:
        with exit_on_sigint():
            parser = build_parser()
            options, unknown_arguments = parser.parse_known_args(arguments)
            if options.command != "run":
                if unknown_arguments:
                    parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
                _call_handler(options)
                return
            _start_worker(unknown_arguments)
            _load_snakemake()
            snakemake_arguments = _build_snakemake_arguments(options, unknown_arguments)
        run_snakemake(snakemake_arguments)  # which needs KeyboardInterrupt to cancel its jobs
    except KeyboardInterrupt:
        exit_by_sigint()


def _call_handler(options: argparse.Namespace) -> None:
    """Call `options.handler`, and exit with a one-line message if it fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the encoding of all result files
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly under `| head`
    try:
        options.handler(options)
        sys.stdout.flush()
    except GramfitError as error:
        sys.exit(f"gramfit {options.command}: {error}")
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:  # discard the buffer, or the flush at exit would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"gramfit {options.command}: {describe_os_error(error)}")


def write_starter_project(directory: Path) -> None:
    """Copy the example config, data and Slurm profile to `directory`, overwriting nothing."""
    if (config_path := directory / "config/config.yaml").exists():
        sys.exit(f"{config_path} exists already, so nothing was written.")
    for source in (file for pattern in _STARTER_PATTERNS for file in ROOT.glob(pattern)):
        if source.is_file() and not (target := directory / source.relative_to(ROOT)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    print(f"Wrote a starter project to {directory}. There, run: gramfit run --cores 4")


def _start_worker(arguments: list[str]) -> None:
    """Start a worker if `arguments` has --cores, so that its imports overlap Snakemake's."""
    if cores := re.search(r"(?:^| )(?:-c|--cores)[ =]?(\d+|all)\b", " ".join(arguments)):
        get_shared_pool(
            count_usable_cores(sys.maxsize if cores[1] == "all" else int(cores[1]))
        ).start_workers(1)


def _load_snakemake() -> None:
    """Resolve the slow lazy imports without garbage collection, since they leave no garbage."""
    gc.disable()
    _ = run_snakemake, CONFIG_FILES_KEY
    hide_profile_line()
    shorten_disk_full_errors()
    gc.freeze()
    gc.enable()


def _build_snakemake_arguments(options: argparse.Namespace, extra_flags: list[str]) -> list[str]:
    """Return Snakemake's command line for the `run` subcommand's `options` and `extra_flags`."""
    overrides = list(options.config)
    if options.configfile:
        config_paths = [str(Path(file).absolute()) for file in options.configfile]
        overrides.append(f"{CONFIG_FILES_KEY}={json.dumps(config_paths, ensure_ascii=False)}")
    return [
        *(["--config", *overrides] if overrides else []),
        *("--snakefile", str(ROOT / "workflow/Snakefile")),
        *("--workflow-profile", str(ROOT / "profiles/default")),
        *extra_flags,
    ]
