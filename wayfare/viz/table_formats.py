"""`format_table`: writes a `ResultsTable` as Markdown, CSV or LaTeX, in which every name and note is literal text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Literal

from wayfare.errors import InputError
from wayfare.tasks.metrics import RATE_METRICS
from wayfare.utils.progress import METRIC_LABELS
from wayfare.utils.terminal import escape_line
from wayfare.viz.tables import ResultsTable, Split, TableRow, format_split

TableFormat = Literal["markdown", "csv", "latex"]

_PERCENT_METRICS = RATE_METRICS | {"msp"}
_LEGEND = "Rates are percentages. With several seeds, a score is the mean and the sample standard deviation."
# An underscore within a word is not emphasis. The last two alternatives prevent GitHub's autolinks and emoji.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$^{}@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After `\\`, a bare `[` or `*` would be read as its argument. Braces also prevent the `--` ligature.
    | {character: f"{{{character}}}" for character in "[]*-"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def format_table(table: ResultsTable, format: TableFormat = "markdown") -> str:
    """Convert a table to text, with rates as percentages.

    Args:
        table: The result of `build_table`.
        format: "markdown" (GitHub's dialect), "csv", or "latex" (a `table` environment that needs booktabs).

    Returns:
        The table and its footnotes, ending in a line feed.

    Raises:
        InputError: `format` is unknown.
    """
    formatters = {"markdown": _format_markdown, "csv": _format_csv, "latex": _format_latex}
    if format not in formatters:
        raise InputError(f"format must be one of {', '.join(formatters)}, got {format!r}.")
    return formatters[format](table)


def _format_markdown(table: ResultsTable) -> str:
    note_numbers = _number_notes(table)
    lines = [
        ["Method", "Seeds", *(_escape_markdown(_format_heading(table, *column)) for column in _iter_columns(table))]
    ]
    for row in table.rows:
        name = _escape_markdown(row.name) + _format_note_marks(row, note_numbers, "<sup>{}</sup>".format)
        cells = (_format_score(row, *column, " ± ", "–") for column in _iter_columns(table))
        lines.append([name, _format_seed_counts(table, row), *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    grid = "\n".join(
        f"| {' | '.join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])} |" for line in lines
    )
    footnotes = (f"<sup>{number}</sup> {_escape_markdown(note)}" for note, number in note_numbers.items())
    return "\n\n".join([grid, _LEGEND, *footnotes]) + "\n"


def _format_csv(table: ResultsTable) -> str:
    headings = ["Method"]
    for split, metrics in table.columns.items():
        headings.append(f"{format_split(split, table.columns)} seeds")
        for metric in metrics:
            heading = _format_heading(table, split, metric)
            unit = " (%)" if metric in _PERCENT_METRICS else ""
            headings += [f"{heading}{unit}", f"{heading} std{unit}"]
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerow(map(_escape_csv, [*headings, "Notes"]))
    for row in table.rows:
        numbers: list[float | None] = []
        for split, metrics in table.columns.items():
            numbers.append(row.seed_counts.get(split))
            for metric in metrics:
                score = (row.scores.get(split) or {}).get(metric) or (None, None)
                numbers += [None if value is None else round(value * _get_scale(metric), 6) for value in score]
        writer.writerow([_escape_csv(row.name), *numbers, _escape_csv(" ".join(row.notes))])
    return output.getvalue()


def _format_latex(table: ResultsTable) -> str:
    note_numbers = _number_notes(table)
    split_headings = []
    rules = []
    column_count = 2
    for split, metrics in table.columns.items():
        split_headings.append(
            rf"\multicolumn{{{len(metrics)}}}{{c}}{{{_escape_latex(format_split(split, table.columns))}}}"
        )
        rules.append(rf"\cmidrule(lr){{{column_count + 1}-{column_count + len(metrics)}}}")
        column_count += len(metrics)
    metric_headings = [_escape_latex(METRIC_LABELS.get(metric, metric)) for _, metric in _iter_columns(table)]
    lines = [
        r"% Requires \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{l{'r' * (column_count - 1)}}}",
        r"\toprule",
        " & ".join(["", "", *split_headings]) + r" \\",
        " ".join(rules),
        " & ".join(["Method", "Seeds", *metric_headings]) + r" \\",
        r"\midrule",
    ]
    for row in table.rows:
        name = _escape_latex(row.name) + _format_note_marks(row, note_numbers, r"\textsuperscript{{{}}}".format)
        cells = (_format_score(row, *column, r"\,$\pm$\,", "--", minus="$-$") for column in _iter_columns(table))
        lines.append(" & ".join([name, _format_seed_counts(table, row), *cells]) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}", r"\par\smallskip", r"{\footnotesize\raggedright", rf"{_LEGEND}\par"]
    lines += [rf"\textsuperscript{{{number}}}{_escape_latex(note)}\par" for note, number in note_numbers.items()]
    return "\n".join([*lines, "}", r"\end{table}", ""])


def _iter_columns(table: ResultsTable) -> Iterator[tuple[Split, str]]:
    return ((split, metric) for split, metrics in table.columns.items() for metric in metrics)


def _get_scale(metric: str) -> int:
    return 100 if metric in _PERCENT_METRICS else 1


def _format_heading(table: ResultsTable, split: Split, metric: str) -> str:
    return f"{format_split(split, table.columns)} {METRIC_LABELS.get(metric, metric)}"


def _format_score(row: TableRow, split: Split, metric: str, plus_minus: str, missing: str, minus: str = "-") -> str:
    scores = row.scores.get(split, {})
    if scores is None:
        return "incomplete"
    if metric not in scores:
        return missing
    decimal_count = 1 if metric in _PERCENT_METRICS else 2
    numbers = (f"{value * _get_scale(metric):z.{decimal_count}f}" for value in scores[metric] if value is not None)
    return plus_minus.join(number.replace("-", minus) for number in numbers)


def _format_seed_counts(table: ResultsTable, row: TableRow) -> str:
    """Return the row's number of seeds, or the number for each split if those differ."""
    if len(set(row.seed_counts.values())) == 1:
        return str(max(row.seed_counts.values()))
    return " / ".join(str(row.seed_counts.get(split, 0)) for split in table.columns)


def _number_notes(table: ResultsTable) -> dict[str, int]:
    notes = dict.fromkeys(note for row in table.rows for note in row.notes)
    return {note: number for number, note in enumerate(notes, 1)}


def _format_note_marks(row: TableRow, note_numbers: dict[str, int], format_superscript: Callable[[str], str]) -> str:
    numbers = sorted(note_numbers[note] for note in row.notes)
    return format_superscript(",".join(map(str, numbers))) if numbers else ""


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_line(text))


def _escape_csv(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    line = escape_line(text)
    return f"'{line}" if line.lstrip().startswith(_FORMULA_PREFIXES) else line


def _escape_latex(text: str) -> str:
    return escape_line(text).translate(_LATEX_ESCAPES)
