"""Read a CSV or TSV file as a spreadsheet saves it, and notice what a spreadsheet did to a cell."""

import csv
import logging
import re
from collections.abc import Iterator
from itertools import zip_longest

from train.data.cells import Unusable, plain
from train.data.layouts import FAMILIAR
from train.store.files import Row

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 30
_LONGEST_HEADER = 20_000  # characters
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|average|mean|count)\b[ :]*", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#(?:N/A|NV|[A-Z][A-Z/0_]+[!?])|Err:\d{3}")
_MISSING = re.compile(r"NaN|nan|NAN|NaT|<NA>|N/A|n/a|NULL|null|\\N")
_MONTH = r"(?:jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_SHORT_DATE = re.compile(rf"\d\d?(?:-|\. ){_MONTH}(?:-\d+)?|{_MONTH}-\d\d?|\d\d?月\d\d?日", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"(?:\d\d?([/.])\d\d?\1\d{4}|\d{4}-\d\d-\d\d)(?:[ T][\d:]+)?|\d\d?:\d\d:00(?: [AP]M)?")
_ASKS_WHEN = re.compile(r"date|day|when|time|clock|how long|yyyy|\d:\d\d|\d{4}", re.IGNORECASE)
# A gold's shape -> what a question that it can answer speaks of
_TOPICS: dict[str | re.Pattern[str], str] = {
    _SHORT_DATE: r"\b(?:what|which|the) date\b",
    r"[=#].*": r"\b(?:excel|spreadsheet)\b",
    r"NaN|nan|NaT|NULL|null": r"```|\b(?:javascript|python|java|sql|json|pandas|numpy|float)\b",
    r"\d-": r"\b(?:ion|anion|oxidation)\b",
    r"\(\d\)": r"(?s)(?<!\S)\(?1[.)]\s.*\s\(?2[.)]\s",  # numbered options
    r"-?\d\.\d+E\+\d+": r"\b(?:scientific|e)[ -]notation\b|significant (?:figures|digits)",
}

log = logging.getLogger(__name__)


def table_rows(name: str, lines: list[str]) -> tuple[list[tuple[str, Row | Unusable]], str]:
    """The rows as text, so that `025` survives, each with the line where it starts; and the separator."""
    csv.field_size_limit(2**31 - 1)  # a long trace is one cell
    start, separator = _find_header(lines)
    if any(line.strip(f"{_SEPARATORS} \r\n") and not _declared_separator(line) for line in lines[:start]):
        log.warning("%s: the header is on line %d; skipped the text above it", name, start + 1)
    records = _records(lines, start, separator)
    _, header = next(records, (0, []))
    if repeated := {column for column in header if column.strip() and header.count(column) > 1}:
        raise ValueError(f"line {start + 1}: two columns are named {repeated.pop()!r}")
    rows: list[tuple[str, Row | Unusable]] = []
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            mend = f"put double quotes around a cell that holds {separator!r}"
            fault = f"it has {len(cells)} cells and the header has {len(header)}; {mend}"
            rows.append((f"line {line}", Unusable("malformed", fault)))
        elif _is_header(cells, header) or _is_total(cells):
            rows.append((f"line {line}", Unusable("a total or a repeated header", is_fault=False)))
        elif cells:
            row = {column: cell for column, cell in zip_longest(header, cells, fillvalue="") if column.strip()}
            rows.append((f"line {line}", row))
    return rows, separator


def is_missing(cell: str) -> bool:
    """Whether the cell is how some program writes that it has no value."""
    return bool(_MISSING.fullmatch(cell))


def check_not_an_error(cell: str, field: str) -> None:
    """Refuse what a failed formula or a missing value leaves behind. It survives conversion to any format."""
    if _FORMULA_ERROR.fullmatch(cell) or (field in ("question", "answer") and is_missing(cell)):
        raise ValueError(f"the {field} is {cell}, which stands for a failed formula or a missing value")


def check_gold(gold: str, question: str, separator: str | None, may_be_negative: bool) -> None:
    """Refuse a gold that looks like a spreadsheet's damage, unless the question shows that it is the real answer."""
    try:
        check_not_an_error(gold, "answer")
        if separator:
            check_not_converted(gold, question, "answer")
        if may_be_negative and re.fullmatch(r"\(\d+(?:\.\d+)?\)|\d[\d,.]*-", gold):
            raise ValueError(f"the answer {gold} may be negative; write a minus sign first, or the number alone")
    except ValueError:
        topics = [topic for shape, topic in _TOPICS.items() if re.fullmatch(shape, gold)]
        if not any(re.search(topic, question, re.I) for topic in [rf"(?<!\w){re.escape(gold)}(?!\w)", *topics]):
            raise


def check_not_converted(cell: str, question: str, field: str) -> None:
    """Refuse a table's cell that a spreadsheet seems to have rewritten."""
    mend = "format the column as text, and enter it again"
    if _SHORT_DATE.fullmatch(cell) or (_DATE_OR_TIME.fullmatch(cell) and not _ASKS_WHEN.search(question)):
        raise ValueError(f"the {field} {cell} looks like a fraction or ratio that a spreadsheet made a date; {mend}")
    if re.fullmatch(r"-?\d[.,]\d{2,5}E\+1[1-9]", cell):
        raise ValueError(f"the {field} {cell} looks like a long number that a spreadsheet rounded; {mend}")
    if re.match(r'=(?:[A-Z]+[(\d]|")', cell):
        raise ValueError(f"the {field} {cell} is a formula; save its value")
    check_not_an_error(cell, field)


def may_hide_negatives(golds: list[str]) -> bool:
    """Whether a column looks as accountants write it: some numbers are bare, and none has a minus sign first."""
    numbers = [gold for gold in golds if re.fullmatch(r"[-−]?\d[\d,.]*", gold)]
    return bool(numbers) and all(number[0].isdigit() for number in numbers)


def check_number_format(gold: str, separator: str) -> None:
    """Refuse a number whose value depends on the spreadsheet's settings."""
    if separator == ";" and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", gold):
        raise ValueError(f"with semicolons, {gold} may be thousands or decimals; save the file with commas")
    if re.fullmatch(r"-?[\d.]+,(?:\d\d?|\d{4,})|-?0,\d+", gold):
        raise ValueError(f"the answer {gold} may have a decimal comma; write a point, or a space after a list's comma")


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line with two usual column names; without one, the first that is as wide as the next."""
    top = [
        (index, line[:_LONGEST_HEADER]) for index, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]) if line.strip()
    ]
    separators = _SEPARATORS
    if top and (declared := _declared_separator(top[0][1])):
        separators, top = declared, top[1:]
    candidates = []
    for index, line in top:
        separator = max(separators, key=lambda mark: (len(FAMILIAR & _names(line, mark)), len(_names(line, mark))))
        candidates.append((index, separator, _names(line, separator)))
    for index, separator, names in candidates:
        if len(FAMILIAR & names) > 1:
            return index, separator
    for index, separator, names in candidates:
        following = next(filter(any, csv.reader(lines[index + 1 :], delimiter=separator)), [])
        if len(names) > 1 and (FAMILIAR & names or len(names) + 1 >= sum(map(bool, following)) > 1):
            return index, separator
    return candidates[0][:2] if candidates else (len(lines), ",")


def _declared_separator(line: str) -> str | None:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', line, re.IGNORECASE)
    return declared[1] if declared else None


def _names(line: str, separator: str) -> set[str]:
    return set(map(plain, next(csv.reader([line], delimiter=separator)))) - {""}


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, strict=True)
    mend = 'put the whole cell in double quotes, and write each quote inside it as ""'
    first, width = start, "".join(lines[start : start + 1]).count(separator) + 1
    # Cells rarely hold tabs. They do hold commas, as in (1,2), so there the whole file must look unquoted.
    suspect = separator == "\t" or _are_whole_rows(lines[start:], separator, width)
    try:
        for cells in reader:
            end = start + reader.line_num
            joined = sum(bool(line.strip()) for line in lines[first:end]) > 1
            if suspect and joined and _are_whole_rows(lines[first:end], separator, width):
                raise ValueError(f"line {first + 1}: a stray quote joins the rows up to line {end} into one; {mend}")
            yield first + 1, cells
            first = end
    except csv.Error as error:
        raise ValueError(f"line {first + 1}: a quote opens a cell but does not close it; {mend}") from error


def _are_whole_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether each line would fill the table if quotes meant nothing. A mark with a space after it is prose."""
    between_cells = re.compile("\t" if separator == "\t" else rf"{re.escape(separator)}(?! )")
    return width > 1 and all(len(between_cells.findall(line)) == width - 1 for line in lines if line.strip())


def _is_header(cells: list[str], header: list[str]) -> bool:
    return len(cells) == len(header) and all(
        plain(cell[:200]) == plain(name) for cell, name in zip(cells, header, strict=True)
    )


def _is_total(cells: list[str]) -> bool:
    label, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label)) and all(re.fullmatch(r"[=#].*|[\W\d]+", cell) for cell in rest)
