"""Tables in LaTeX with booktabs, in a file that compiles alone and can be included in a paper."""

import re
import unicodedata
from collections.abc import Sequence

_SIGNS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "“": "``", "”": "''"}
_SIGNS |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_SIGNS |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_MATHEMATICS = {"±": r"\pm", "×": r"\times", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "−": "-", "∞": r"\infty"}
_MATHEMATICS |= {
    letter: "\\" + (str.title if letter.isupper() else str.lower)(unicodedata.name(letter).split()[-1])
    for letter in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
} | {"λ": r"\lambda", "Λ": r"\Lambda"}  # which Unicode spells without the b
_ESCAPES = str.maketrans(_SIGNS | {sign: f"${name}$" for sign, name in _MATHEMATICS.items()})

# LaTeX sets \@nodocument to \relax once a document has begun. Alone, a letter that the fonts lack is shown as "?".
_OPENING = r"""% Compile this file as it is, or \input it or paste a table into a paper that loads booktabs.
\makeatletter
\ifx\@nodocument\relax
  \def\closetables{}
\else
  \documentclass{article}
  \usepackage[T1]{fontenc}
  \usepackage[landscape, margin=1cm]{geometry}
  \usepackage{booktabs}
  \def\UTFviii@undefined@err#1{?}
  \def\closetables{\end{document}}
  \begin{document}
\fi
\makeatother"""


def escaped(text: str) -> str:
    """Return text that LaTeX sets as it reads."""
    printable = (sign if sign.isprintable() else " " for sign in unicodedata.normalize("NFC", text))
    return " ".join("".join(printable).split()).translate(_ESCAPES)


def figure(cell: str, is_best: bool) -> str:
    """Set a number with any spread or interval after it in smaller type, and with true minus signs."""
    parts = [re.sub(r"(?<!\S)-(?!\d)", "--", escaped(part)) for part in re.split(r" (?=[±(])", cell, maxsplit=1)]
    number, *rest = (re.sub(r"[+-](?=\d)", r"$\g<0>$", part) for part in parts)
    small = "".join(rf"{{\tiny\,{part.replace(' ', '')}}}" for part in rest)
    return (rf"\textbf{{{number}}}" if is_best else number) + small


def table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str, label: str) -> str:
    """Format a float of cells and a caption that are LaTeX already."""
    lines = [
        r"\begin{table*}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label)}}}\smallskip",
        rf"\begin{{tabular}}{{l{'c' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def document(tables: Sequence[str]) -> str:
    """Join tables into one file."""
    return "\n\n".join([_OPENING, *tables, r"\closetables"])
