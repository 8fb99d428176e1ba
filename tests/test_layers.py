"""The packages follow the import order that docs/architecture.md gives."""

import ast
import re
import sys
from collections import Counter

import pytest

from harness import ROOT, run_command

PACKAGE = ROOT / "workflow/gramfit"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def test_each_package_imports_only_from_earlier_layers():
    table = (
        (ROOT / "docs/architecture.md").read_text("utf-8").split("| package |")[1].split("##")[0]
    )
    order = re.findall(r"`(\w+)/`", table)
    assert set(order) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    for path, tree in SOURCES.items():
        if (package := path.relative_to(PACKAGE).parts[0]) in order:
            modules = (node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
            imported = {name.split(".")[1] for name in modules if name.startswith("gramfit.")}
            assert not imported & set(order[order.index(package) + 1 :]), path


def list_imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_only_the_entry_point_imports_a_migration():
    migrations = {path.stem for path in PACKAGE.glob("migrations/*.py")}
    importers = {
        path
        for path, tree in SOURCES.items()
        for name in list_imported_names(tree)
        if name.startswith("gramfit.migrations.") and name.split(".")[2] in migrations
    }
    assert importers == {PACKAGE / "migrations/__init__.py"}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in SOURCES.values() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize(
    ("modules", "libraries"),
    [
        ("jobs.runner jobs.config_discovery jobs.settings", "polars scipy"),
        ("api jobs.models jobs.reports", "pandas matplotlib scipy.sparse sklearn docx requests"),
    ],
)
@pytest.mark.slow
def test_slow_libraries_stay_unloaded(modules, libraries):
    """A lazy import is resolved at once if it annotates a field of a dataclass."""
    imports = "; ".join(f"import gramfit.{module}" for module in modules.split())
    if "jobs.runner" in modules:  # which is only ever imported by Snakemake
        imports = f"import snakemake.cli; {imports}"
    script = f"import sys; {imports}; print(sys.modules.keys() & {libraries.split()})"
    assert run_command(sys.executable, "-c", script) == "set()\n"
