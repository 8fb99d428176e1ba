"""Recognizes the files of version 0.1.0, which wrote no manifest, by their contents.

The names and patterns here describe released versions, so they do not follow the live code.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

_MAIN_FILES = ("coefficients.csv", "metrics.csv", "anova.csv")
_OPTIONAL_TABLES = (
    "design", "fitted", "predictions", "projection", "normal_equations", "vcov", "hypotheses",
    "specs", "fixed_effects", "means", "contrasts", "slopes", "first_stage", "screen",
)  # fmt: skip
_SAVED_MODEL = "model.gramfit"
_OPTIONAL_FILES = (*(f"{table}.csv" for table in _OPTIONAL_TABLES), _SAVED_MODEL)
_PLOTLY = "assets/plotly.min.js"
_KEY_COLUMNS_HEADER = "model,spec,spec_label,group,response"
_PAGE_PATTERN = re.compile(
    r'<!doctype html>\n.*<link rel="icon" href="data:,">\n.*--ink:', re.DOTALL
)
_JOB_LOG_PATTERN = re.compile(
    r"^\w+\.\w+ .*: (done|failed: .*) \([\d.]+ s\)$", re.MULTILINE | re.DOTALL
)
_VERSIONS_PATTERN = re.compile(r"^gramfit .*\(code [0-9a-f]+\)$", re.MULTILINE)
_LOG_GLOBS = ("index.log", "downloads/*.log", "tables/*.log", "datasets/*/*.log", "models/*/*.log")


def recognize_files(root: Path) -> dict[str, bool]:
    """Return gramfit's files under `root`, and whether each is from a successful run."""
    logs = [log for pattern in _LOG_GLOBS for log in (root / "logs").glob(pattern)]
    has_provenance = _VERSIONS_PATTERN.search(_read_text(root / "provenance/versions.txt"))
    if not (has_provenance or any(_JOB_LOG_PATTERN.search(_read_text(log)) for log in logs)):
        return {}  # so a table that was only copied here stays the user's
    files = {
        log: False
        for log in (*logs, root / "logs/summary.log")
        if not (text := _read_text(log)) or _JOB_LOG_PATTERN.search(text) or "Traceback" in text
    }
    files |= dict(_recognize_report(root, bool(has_provenance)))
    files |= dict(_recognize_publications(root))
    for directory in root.glob("models/*/"):
        files |= dict(_recognize_model(directory))
    return {
        path.relative_to(root).as_posix(): is_valid
        for path, is_valid in files.items()
        if path.is_file() and not path.is_symlink()
    }


def _find_figures(page: Path) -> list[Path]:
    """Return the figure files that the model's `page` shows."""
    image_names = re.findall(r'<img src="(plots/[^"/]+)"', _read_text(page, -1))
    images = [page.parent / name for name in image_names]
    pdf_paths = [image.with_suffix(".pdf") for image in images]  # for which the page shows a PNG
    return images + [pdf_path for pdf_path in pdf_paths if b"Matplotlib" in _read_bytes(pdf_path)]


def _recognize_report(root: Path, has_provenance: bool) -> Iterator[tuple[Path, bool]]:
    is_valid = _read_first_rows(root / "metrics.csv") not in (None, "")
    for name in _MAIN_FILES[:2]:
        if _read_first_rows(root / name) is not None:
            yield root / name, is_valid
    signatures = {
        "index.html": _PAGE_PATTERN,
        "summary.txt": re.compile(r"^(Report: .*index\.html|Failed:)$", re.MULTILINE),
        _PLOTLY: re.compile(r"plotly\.js v"),
        "provenance/versions.txt": _VERSIONS_PATTERN,
        "provenance/checksums.csv": re.compile(
            f"^(dataset,source,sha256,rows|{_KEY_COLUMNS_HEADER})\n"
        ),
        "provenance/config.yaml": re.compile(r"^plot_format: ", re.MULTILINE),
    }
    for name, signature in signatures.items():
        if not (text := _read_text(root / name, -1)) or signature.search(text):
            yield root / name, is_valid and has_provenance


def _recognize_publications(root: Path) -> Iterator[tuple[Path, bool]]:
    config = _read_text(root / "provenance/config.yaml", -1)
    for table in root.glob("tables/*.md"):
        files = [table.with_suffix(suffix) for suffix in (".md", ".tex", ".xlsx")]
        is_named = re.search(f"^  '?{re.escape(table.stem)}'?:$", config, re.MULTILINE)
        has_log = _JOB_LOG_PATTERN.search(_read_text(root / f"logs/tables/{table.stem}.log"))
        if has_log or (is_named and all(file.exists() for file in files)):
            files += filter(_is_generated_document, [table.with_suffix(".docx")])
            yield from ((file, bool(_read_text(table))) for file in files)


def _is_generated_document(path: Path) -> bool:
    """Return whether the .docx at `path` is empty, missing or has gramfit's fixed timestamps.

    Older versions wrote no .docx, and a word processor changes the timestamps when it saves one.
    """
    if not zipfile.is_zipfile(path):
        return not _read_bytes(path, 1)
    with zipfile.ZipFile(path) as archive:
        core_properties = zipfile.Path(archive, "docProps/core.xml")
        return (
            core_properties.exists()
            and core_properties.read_bytes().count(b">2000-01-01T00:00:00Z<") == 2
        )


def _recognize_model(directory: Path) -> Iterator[tuple[Path, bool]]:
    first_row = _read_first_rows(directory / "metrics.csv")
    if first_row and not first_row.startswith(f"{directory.name},"):
        return  # the user's copy of another model's directory
    for name in (*_MAIN_FILES, *_OPTIONAL_FILES):
        if _read_first_rows(directory / name) is not None or (
            name == _SAVED_MODEL and first_row is not None
        ):
            yield directory / name, bool(first_row)
    page = directory / "index.html"
    if not (text := _read_text(page)) or _PAGE_PATTERN.search(text):
        yield from ((file, bool(first_row)) for file in (page, *_find_figures(page)))


def _read_first_rows(table: Path) -> str | None:
    """Return the text after the header of `table`, or None if it lacks gramfit's key columns."""
    text = _read_text(table, 1 << 20)
    return text.partition("\n")[2] if text.startswith(_KEY_COLUMNS_HEADER) else None


def _read_text(path: Path, size: int = 1 << 16) -> str:
    return _read_bytes(path, size).decode(errors="replace")


def _read_bytes(path: Path, size: int = -1) -> bytes:
    """Return up to `size` bytes of `path`, or b"" if there is no such file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)
