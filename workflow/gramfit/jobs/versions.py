"""Digests of the code, since Snakemake does not notice edits to an imported package."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
LIBRARIES = (
    "arro3-io", "charset-normalizer", "deltalake", "formulaic", "matplotlib", "numpy", "openpyxl",
    "polars", "pydantic", "pyreadstat", "python-calamine", "python-docx", "scikit-learn", "scipy",
    "snakemake",
)  # fmt: skip

_DATA_PACKAGES = {"config", "data", "reading"}
_MODEL_PACKAGES = _DATA_PACKAGES | {
    "formula", "numerics", "families", "design", "solving", "passes", "estimators", "covariance",
    "inference", "saved", "tables", "fitting", "steps",
}  # fmt: skip
_REPORT_PACKAGES = _MODEL_PACKAGES | {"report"}
# The subpackages and modules that each job module depends on. To be safe, an unlisted dependency
# applies to every job, and an unlisted job module depends on everything.
_DEPENDENCIES = {
    "datasets": _DATA_PACKAGES,
    "steps": _MODEL_PACKAGES,
    "models": _MODEL_PACKAGES,
    "exports": _MODEL_PACKAGES,
    "reports": _REPORT_PACKAGES,
    "publications": _REPORT_PACKAGES,
}
_LISTED_PACKAGES = set[str]().union(*_DEPENDENCIES.values())


def depends_on(job_module: str, component: str) -> bool:
    """Return whether `jobs/<job_module>.py` depends on `component`, a subpackage or module."""
    return component not in _LISTED_PACKAGES or component in _DEPENDENCIES.get(
        job_module, _LISTED_PACKAGES
    )


@functools.cache
def get_library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in LIBRARIES}


@functools.cache
def compute_code_digest(job_module: str) -> str:
    """Return a digest of the library versions and the code that `job_module` depends on."""
    digest = hashlib.sha256(repr(get_library_versions()).encode())
    for component, source_bytes in _read_source_files():
        if depends_on(job_module, component):
            digest.update(source_bytes)
    return digest.hexdigest()[:16]


@functools.cache
def _read_source_files() -> list[tuple[str, bytes]]:
    """Return each source file's top-level subpackage or module, and its bytes."""
    return [
        (component, path.read_bytes())
        for path in sorted(PACKAGE_DIRECTORY.rglob("*"))
        if path.suffix in (".py", ".html", ".css", ".js")
        and (component := path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py"))
        != "bundled"
    ]
