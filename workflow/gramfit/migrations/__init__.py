"""Reads what earlier versions stored. Live code imports only this entry point."""

from pathlib import Path

lazy from gramfit.migrations import results_v1


def recover_manifest_entries(results_directory: Path) -> dict[str, bool]:
    """Return gramfit's files in a `results_directory` that has no manifest.

    Each relative path maps to whether the file holds results, rather than a failed job's output.
    """
    return results_v1.recognize_files(results_directory)
