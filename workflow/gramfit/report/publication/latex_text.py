"""Escaping of user text for LaTeX, so that it compiles literally with no extra package."""

import re
import unicodedata

from gramfit.report.publication.cells import replace_minus_signs

_MATH_COMMANDS = {
    "−": "-", "·": r"\cdot", "⋅": r"\cdot", "×": r"\times", "±": r"\pm", "∓": r"\mp", "÷": r"\div",
    "≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "≡": r"\equiv", "∼": r"\sim",
    "≃": r"\simeq", "≅": r"\cong", "≪": r"\ll", "≫": r"\gg", "∝": r"\propto", "∞": r"\infty",
    "√": r"\surd", "∂": r"\partial", "∇": r"\nabla", "∆": r"\Delta", "∑": r"\Sigma", "∏": r"\Pi",
    "∫": r"\smallint", "∈": r"\in", "∉": r"\notin", "∩": r"\cap", "∪": r"\cup", "⊂": r"\subset",
    "∅": r"\emptyset", "∧": r"\wedge", "∨": r"\vee", "⊥": r"\perp", "→": r"\to", "←": r"\gets",
    "↔": r"\leftrightarrow", "⇒": r"\Rightarrow", "↑": r"\uparrow", "↓": r"\downarrow", "′": "'",
    "″": "''", "ℓ": r"\ell", "µ": r"\mu", "ς": r"\varsigma", "ο": "o", "ϵ": r"\epsilon",
    "ϕ": r"\phi", "<": "<", ">": ">", "|": "|",
}  # fmt: skip
_ESCAPES = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-"},  # as options of \\, or ligatures, they would vanish
    **{sign: f"${{{command}}}$" for sign, command in _MATH_COMMANDS.items()},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "–": "{--}", "—": "{---}",
}  # fmt: skip
_GREEK = re.compile("GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
_GREEK_CAPITALS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX"))  # the others have commands
_PORTABLE_CHARACTERS = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ‘’“”…°£€§]")

# Other characters depend on the engine and on the paper's packages, so LaTeX itself must decide.
FALLBACK_MACRO = r"""% pdflatex prints ? for a character that it lacks, and warns of it.
\providecommand{\gramfitchar}[2]{\ifdefined\Umathchar#1\else\ifdefined\CJKfamily#1\else
  \ifcsname u8:\detokenize{#1}\endcsname{\ifnum\pdfstrcmp{\encodingdefault}{OT1}=0
    \fontencoding{T1}\selectfont\fi#1}\else?%
  \GenericWarning{}{gramfit Warning: pdflatex lacks U+#2. Use xelatex, or a label's latex key}%
  \fi\fi\fi}"""


def escape_latex(text: str) -> str:
    characters = map(_escape_character, unicodedata.normalize("NFC", replace_minus_signs(text)))
    return re.sub(r"(?<!\\)\$\$", "", "".join(characters))  # merges adjacent math spans


def _escape_character(character: str) -> str:
    if character in _ESCAPES or _PORTABLE_CHARACTERS.match(character):
        return _ESCAPES.get(character, character)
    if character in _GREEK_CAPITALS:
        return _GREEK_CAPITALS[character]
    if "Α" <= character <= "ω" and (greek := _GREEK.fullmatch(unicodedata.name(character, ""))):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"${{\\{name if greek[1] == 'SMALL' else name.capitalize()}}}$"
    kind, _, code_points = unicodedata.decomposition(character).partition(" ")
    if kind in ("<super>", "<sub>") and " " not in code_points:
        return rf"\text{kind[1:-1]}script{{{_escape_character(chr(int(code_points, 16)))}}}"
    return rf"\gramfitchar{{{character}}}{{{ord(character):04X}}}"
