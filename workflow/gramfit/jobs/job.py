"""One job as plain data for a worker process, and its construction from a rule's arguments."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gramfit.jobs.source_checksums import SourceChecksums
from gramfit.jobs.state import Failure, read_failure
from gramfit.jobs.versions import compute_code_digest

# The key of a setting that only affects speed, so changing it does not make a job stale.
HINT_KEY = "hint"


@dataclass(frozen=True)
class Job:
    """A job function with its settings, inputs and outputs."""

    function: str  # in this package, such as "models.fit_model"; takes the job and returns a State
    code_digest: str  # the digest of the code that the function depends on
    settings: dict[str, Any]  # the part of the config that it depends on
    inputs: dict[str, list[Path]]
    outputs: dict[str, Path]  # always with a "state"
    wildcards: dict[str, str]
    log_path: Path
    sources: list[Path] = field(default_factory=list)  # data files whose bytes it depends on
    persistent_outputs: list[Path] = field(
        default_factory=list
    )  # files it makes that Snakemake must not delete

    # Execution options. The fingerprint covers none of these.
    threads: int = 1
    is_forced: bool = False  # by --forcerun or --forceall
    url: str | None = field(default=None, repr=False)  # not a setting, as it may hold a secret
    working_directory: Path = field(default_factory=Path.cwd)  # the base of its relative paths

    @property
    def name(self) -> str:
        """The name of the dataset, model or table that the job is for."""
        return next(iter(self.wildcards.values()), "report")

    @property
    def state_path(self) -> Path:
        return self.outputs["state"]

    @cached_property
    def input_states(self) -> list[Path]:
        return [path for paths in self.inputs.values() for path in paths if path.suffix == ".state"]

    @cached_property
    def checksums(self) -> SourceChecksums:
        return SourceChecksums(self.sources, self.state_path.with_suffix(".checksums"))

    def get_input_path(self, name: str) -> Path:
        """Return the only path of the input `name`."""
        (path,) = self.inputs[name]
        return path

    def find_input_failure(self) -> Failure | None:
        """Return the first failure recorded in the input states, or None."""
        return next(filter(None, map(read_failure, self.input_states)), None)


FUNCTION_PARAM = "gramfit"


def build_job_from_rule(inputs: Any, outputs: Any, params: Any, wildcards: Any, log: Any) -> Job:
    """Build a job from the objects that Snakemake passes to a rule's `run` block."""
    function = params.get(FUNCTION_PARAM)
    return Job(
        function=function,
        code_digest=compute_code_digest(function.partition(".")[0]),
        settings=params.get("settings", {}),
        inputs={name: _to_paths(files) for name, files in inputs.items()},
        outputs={name: Path(str(file)) for name, file in outputs.items()},
        wildcards=dict(wildcards.items()),
        log_path=Path(str(log[0])),
        sources=_to_paths(params.get("sources", [])),
        persistent_outputs=_to_paths(params.get("kept", [])),
    )


def _to_paths(files: Any) -> list[Path]:
    return [Path(str(file)) for file in ([files] if isinstance(files, str) else files)]
