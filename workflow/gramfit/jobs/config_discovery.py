"""Finds and loads the config of a Snakemake invocation."""

import json
import sys
from pathlib import Path
from typing import Any

from snakemake.utils import update_config

from gramfit.config.loading import convert_to_builtin_types, read_yaml
from gramfit.errors import GramfitError
from gramfit.jobs.project import Project
from gramfit.jobs.snakemake_internals import Invocation, find_unsupported_flag
from gramfit.jobs.yaml_guards import reject_implicit_booleans, reject_templates
from gramfit.text import redact_secrets

DEFAULT_CONFIG = "config/config.yaml"
CONFIG_FILES_KEY = (
    "gramfit_configfiles"  # how `gramfit run` passes files that Snakemake must not parse
)


def load_project(config: dict[str, Any], workflow: Any) -> Project:
    """Return the project, and redact secrets in `config`, which Snakemake's report shows."""
    if message := find_unsupported_flag(workflow):
        sys.exit(message)
    invocation = Invocation.from_workflow(workflow)
    try:
        project = Project(
            _merge_configs(config, invocation), skip_model_checks=not invocation.is_main_process
        )
    except GramfitError as error:
        sys.exit(f"The config cannot be run.\n{error}")
    if not invocation.is_module:
        config.clear()
        config.update(redact_secrets(project.raw_config))
    return project


def _merge_configs(config: dict[str, Any], invocation: Invocation) -> dict[str, Any]:
    """Merge the --configfile files, or else the default file, with any --config overrides."""
    overrides = dict(invocation.config_overrides)
    config_paths = overrides.pop(CONFIG_FILES_KEY, None) or invocation.config_files
    if invocation.is_module or (not config_paths and "models" in config and "datasets" in config):
        reject_implicit_booleans(config)
        return _to_json_data(config)
    raw_config: dict[str, Any] = {}
    for path in config_paths or [DEFAULT_CONFIG]:
        update_config(raw_config, read_yaml(Path(path)))
    update_config(raw_config, overrides)
    return _to_json_data(raw_config)


def _to_json_data(raw_config: dict[str, Any]) -> dict[str, Any]:
    reject_templates(raw_config)
    json_data: dict[str, Any] = json.loads(
        json.dumps(convert_to_builtin_types(raw_config), default=str)
    )
    return json_data
