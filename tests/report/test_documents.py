"""Markdown, LaTeX, Word and xlsx tables escape their text and fit the page."""

import re
from pathlib import Path

import docx
import openpyxl
import pytest

from gramfit.report.publication.cells import Cell, PublicationTable
from gramfit.report.publication.latex import render_latex
from gramfit.report.publication.markdown import render_markdown
from gramfit.report.publication.word import write_document
from gramfit.report.publication.workbook import write_workbook
from harness import fit
from papers import build_publication_table, compile_latex, needs_latex

SPECIAL_TEXTS = ["<script>alert(1)</script>", "$a_b$ 50% #1 & {x}", "=1+1", "[*]|\\~^ β é ≈ 収入"]


@pytest.fixture
def special_text_table(data):
    fitted = fit(data, "y ~ x + z + v + w", specs={"one": {}, "two": {"formula": "y ~ x | firm"}})
    labels = dict(zip("xzvy", SPECIAL_TEXTS)) | {
        "w": {"text": "a\ufffe\x07\ud800b", "latex": "$w_i$"}
    }
    return build_publication_table(
        fitted, labels=labels, caption=SPECIAL_TEXTS[2], notes=SPECIAL_TEXTS[1], statistic="t"
    )


def test_names_stay_text(special_text_table):
    write_workbook(special_text_table, Path("t.xlsx"))
    cells = [cell for row in openpyxl.load_workbook("t.xlsx").active for cell in row]
    assert {*SPECIAL_TEXTS, "a b"} <= {cell.value for cell in cells if cell.data_type == "s"}
    assert "f" not in {cell.data_type for cell in cells}
    write_document(special_text_table, Path("t.docx"))
    document = docx.Document("t.docx")
    (table,) = document.tables
    assert {*SPECIAL_TEXTS, "a b", "(2)"} <= {cell.text for row in table.rows for cell in row.cells}
    assert (
        document.paragraphs[0].text == SPECIAL_TEXTS[2]
        and SPECIAL_TEXTS[1] in document.paragraphs[1].text
    )
    rows = [line for line in render_markdown(special_text_table).splitlines() if line[:1] == "|"]
    assert {re.sub(r"\\.", "", line).count("|") for line in rows} == {4}
    assert "\\<script\\>" in "".join(rows)


def make_table(column_count, term_count, number="-0.123", label="x", caption=""):
    header = [[Cell(), *(Cell(f"{label} {index}") for index in range(column_count))]]
    estimates, std_errors = (
        [Cell(number, 1, "***")] * column_count,
        [Cell(f"({number})", 1)] * column_count,
    )
    body = [[Cell(label), *estimates], [Cell(), *std_errors]] * term_count
    return PublicationTable(
        header, body, [[Cell("n"), *[Cell(label)] * column_count]], [label], caption
    )


@needs_latex
@pytest.mark.parametrize("font_size", [10, 12])
def test_any_table_fits_the_page(special_text_table, font_size):
    long_label = "WWW_household_income_" + "m" * 50 + " as it was measured in the second wave"
    unsplit_tables = [
        special_text_table,
        make_table(6, 25, caption="Tall"),
        make_table(6, 3, "-4013.166", "flipper_length_mm", "Mass"),
    ]
    split_tables = [
        make_table(20, 2, "-1.23e-15"),
        make_table(3, 70, caption="Long"),
        make_table(7, 9, label=long_label),
    ]
    for index, table in enumerate(unsplit_tables + split_tables):
        Path(f"t{index}.tex").write_text(text := render_latex(table, f"t{index}"), "utf-8")
        assert (text.count(r"\begin{tabular}") == 1) == (table in unsplit_tables)
    assert "$w_i$" in Path("t0.tex").read_text("utf-8")
    compile_latex([f"t{index}" for index in range(6)], font_size)


@needs_latex
def test_any_character_compiles_or_is_warned_of():
    characters = map(chr, [*range(0x20, 0x500), *range(0x1E00, 0x2300), 0x53CE, 0xFEFF, 0x1F600])
    table = PublicationTable([[Cell(), Cell("≈")]], [], [], [" ".join(characters)])
    Path("t.tex").write_text(render_latex(table, "t"), "utf-8")
    unsupported_code_points = re.findall(r"pdflatex lacks U\+(\w+)", compile_latex(["t"]))
    assert "53CE" in unsupported_code_points and not {"2248", "03B2", "00F0", "0159"} & set(
        unsupported_code_points
    )
