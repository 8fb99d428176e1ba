"""The whole config: the one source of validation, defaults and the JSON Schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gramfit.config.base import Name, Section, build_option_validator
from gramfit.config.dataset import Dataset
from gramfit.config.model import Model
from gramfit.config.publication import LabelOverrides, Publication
from gramfit.config.spec import SpecKeys
from gramfit.errors import suggest_name


class Config(Section):
    """A gramfit config."""

    results: Annotated[str, Field(pattern=r"^[^{}]+$")] = "results"
    """The output directory."""
    plot_format: Annotated[
        Literal["png", "svg", "pdf"], build_option_validator("png", "svg", "pdf")
    ] = "png"
    """The file type of the figures."""
    datasets: Annotated[dict[Name, Dataset], Field(min_length=1)]
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    tables: dict[Name, Publication] = {}
    labels: LabelOverrides = {}
    """Other names for variables and terms, in every table and figure."""

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        for section in ("datasets", "models", "tables"):
            seen: dict[str, str] = {}
            for name in getattr(self, section):
                if (existing := seen.setdefault(name.casefold(), name)) != name:
                    raise ValueError(
                        f"{section}: {existing!r} and {name!r} differ only in letter case, "
                        "so they would share a directory on some systems"
                    )
        for name, table in self.tables.items():
            if table.dataset and table.dataset not in self.datasets:
                hint = suggest_name(table.dataset, self.datasets)
                raise ValueError(
                    f"tables.{name}.dataset: unknown dataset {table.dataset!r}. {hint}"
                )
            for model in table.models:
                if model not in self.models:
                    hint = suggest_name(model, self.models)
                    raise ValueError(f"tables.{name}.models: unknown model {model!r}. {hint}")
        return self


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema for editors, in which a model's values may also be `$name`."""
    schema = Config.model_json_schema()
    placeholder = {"type": "string", "pattern": r"\$"}
    for section in ("Model", "Vcov", "CrossValidation", "Holdout", "Predict"):
        for key, key_schema in schema["$defs"][section]["properties"].items():
            if section != "Model" or key in SpecKeys.model_fields:
                annotation_keywords = ("title", "description", "default")
                constraints = {
                    keyword: key_schema.pop(keyword)
                    for keyword in list(key_schema)
                    if keyword not in annotation_keywords
                }
                key_schema["anyOf"] = [constraints, placeholder]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
