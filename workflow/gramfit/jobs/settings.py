"""The rules' `settings`: the part of the config that each job, or the report, depends on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gramfit.config.expansion import strip_output_keys
from gramfit.data import tuning
from gramfit.jobs.job import HINT_KEY
from gramfit.jobs.project import Project
from gramfit.reading.column_projection import compute_projected_columns, extract_column_patterns
from gramfit.text import redact_secrets


@dataclass(frozen=True)
class JobSettings:
    """Provides each rule's `settings`, without secrets: Snakemake stores and reports params."""

    project: Project

    def get_download_settings(self, wildcards: Any) -> dict[str, Any]:
        return {"sha256": self.project.downloads[wildcards.download].sha256}

    def get_ingest_settings(self, wildcards: Any) -> dict[str, Any]:
        file = self.project.files[wildcards.dataset][wildcards.part]
        dataset = self.project.raw_config["datasets"][wildcards.dataset]
        read_options = {key: dataset.get(key) for key in ("read", "types", "id")}
        projected_columns = self._projected_columns[wildcards.dataset]
        return {
            "dataset": {"source": file.name} | read_options,
            "sha256": file.sha256,
            HINT_KEY: projected_columns,
        }

    @cached_property
    def _projected_columns(self) -> dict[str, list[str]]:
        """For each dataset, the words in the config that may name its required columns."""
        project, raw_config = self.project, self.project.raw_config
        words: dict[str, set[str]] = {
            name: extract_column_patterns(raw_config.get("tables")) for name in project.files
        }
        for name, model in project.models.items():
            model_words = extract_column_patterns(raw_config["models"][name])
            for dataset in model.datasets:
                words[dataset] |= model_words
        projected_columns = compute_projected_columns(words, project.config.datasets)
        return {name: sorted(columns) for name, columns in projected_columns.items()}

    def get_dataset_settings(self, wildcards: Any) -> dict[str, Any]:
        raw_dataset = self.project.raw_config["datasets"][wildcards.dataset]
        read_options = {
            key: raw_dataset[key] for key in raw_dataset if key not in ("steps", "panel", "export")
        }
        return {
            "dataset": redact_secrets(read_options),
            "has_steps": bool(raw_dataset.get("steps")),
        }

    def get_prepare_settings(self, wildcards: Any) -> dict[str, Any]:
        raw_dataset = self.project.raw_config["datasets"][wildcards.dataset]
        source = {"source": redact_secrets(raw_dataset.get("source"))}
        return {
            "dataset": {key: raw_dataset[key] for key in raw_dataset if key != "export"} | source
        }

    def get_fit_settings(self, wildcards: Any) -> dict[str, Any]:
        requirements = self.project.models[wildcards.model]
        # If it must parse a column, that pass can serve the other new models too.
        projected_columns = (
            [self._projected_columns[name] for name in requirements.training_datasets]
            if self._has_large_files
            else []
        )
        return {
            "model": strip_output_keys(self.project.raw_config["models"][wildcards.model]),
            "shards": requirements.shard_count,
            HINT_KEY: projected_columns,
        }

    @cached_property
    def _has_large_files(self) -> bool:
        files = (file for by_key in self.project.files.values() for file in by_key.values())
        return any((file.size or 0) >= tuning.WHOLE_FILE_BYTES for file in files)

    def get_output_settings(self, wildcards: Any) -> dict[str, Any]:
        return {
            "model": self.project.raw_config["models"][wildcards.model],
            "shards": self.project.models[wildcards.model].row_shard_count,
        }


@dataclass(frozen=True)
class ReportSettings:
    """Provides the `settings` of each report rule, as a function of its wildcards."""

    project: Project

    def get_page_settings(self, wildcards: Any) -> dict[str, Any]:
        requirements = self.project.models[wildcards.model]
        return {
            "model": self.project.raw_config["models"][wildcards.model],
            "files": requirements.optional_files,
            "format": self.project.config.plot_format if requirements.has_plots else None,
            "labels": self._dump_labels(),
        }

    def get_publication_settings(self, wildcards: Any) -> dict[str, Any]:
        """Return a table's settings. One that is not in the config is its dataset's default."""
        name = wildcards.table
        table = self.project.publications[name]
        return {
            "table": table.model_dump(mode="json"),
            "labels": self._dump_labels(),
            "models": {model: self.project.raw_config["models"][model] for model in table.models},
            "dataset": None if name in self.project.config.tables else name,
        }

    def get_index_settings(self, _: Any) -> dict[str, Any]:
        return {
            "config": redact_secrets(self.project.config.model_dump(mode="json", warnings=False)),
            "datasets": list(self.project.files),
            "exports": self.project.exports,
            "tables": list(self.project.publications),
        }

    def _dump_labels(self) -> dict[str, Any]:
        return {name: label.model_dump() for name, label in self.project.config.labels.items()}
