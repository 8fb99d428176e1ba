"""Publication tables: first as cells, then as Markdown, LaTeX, Word and xlsx."""

from gramfit.report.publication.cells import PublicationTable

__all__ = ["PublicationTable"]
