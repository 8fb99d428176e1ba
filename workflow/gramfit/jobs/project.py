"""A validated config, with the models, source files and publication tables that it requires."""

from pathlib import Path
from typing import Any

from gramfit.config.dataset import sort_with_dependencies
from gramfit.config.loading import validate_section
from gramfit.config.publication import Publication
from gramfit.config.schema import Config
from gramfit.fitting.config_checks import check_config
from gramfit.jobs.model_requirements import derive_requirements
from gramfit.jobs.sources import GeneratedFiles, find_source_files


class Project:
    """Everything that the rules derive from the config."""

    def __init__(self, raw_config: dict[str, Any], skip_model_checks: bool = False) -> None:
        """Validate `raw_config`. A cluster job may set `skip_model_checks`."""
        self.raw_config, self.config = (
            raw_config,
            validate_section(Config, raw_config) if skip_model_checks else check_config(raw_config),
        )
        config = self.config
        self.results_directory = Path(config.results).expanduser()
        self.work_directory = self.results_directory / ".work"
        self.models = {
            name: derive_requirements(config, name, raw_config["models"][name])
            for name in config.models
        }
        self.exports = [name for name, dataset in config.datasets.items() if dataset.export]
        required_datasets = [
            dataset for model in self.models.values() for dataset in model.datasets
        ]
        required_datasets += [table.dataset for table in config.tables.values() if table.dataset]
        used_datasets = set(
            sort_with_dependencies(required_datasets + self.exports, config.datasets)
        )
        generated_files = GeneratedFiles(self.results_directory)
        self.files = {
            name: {file.key: file for file in find_source_files(name, dataset, generated_files)}
            for name, dataset in config.datasets.items()
            if name in used_datasets
        }
        self.downloads = {
            file.path.stem: file
            for files in self.files.values()
            for file in files.values()
            if file.url
        }
        self.publications = config.tables | self._build_default_publications()

    def _build_default_publications(self) -> dict[str, Publication]:
        """Return a table for each dataset, of the models that are fitted to it."""
        configured_names = {name.casefold() for name in self.config.tables}
        models_by_dataset = {
            dataset: [
                name for name, model in self.models.items() if dataset in model.training_datasets
            ]
            for dataset in self.files
        }
        return {
            dataset: Publication(models=tuple(models))
            for dataset, models in models_by_dataset.items()
            if models and dataset.casefold() not in configured_names
        }
