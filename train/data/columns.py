"""Find the question, the gold answer and the response in rows of many shapes."""

import logging
import re
from collections.abc import Callable
from typing import Any

from train.data.sources import Source, read_source
from train.errors import RunError
from train.runtime.store import Row
from train.settings import Columns
from tts.chat import THINK_CLOSE, join_response
from tts.grade import gold_answer

# In order of preference. Several names are joined with a space.
_USUAL = {
    "question": [
        "body question",
        "question",
        "problem",
        "squestion",
        "query",
        "prompt",
        "instruction input",
        "instruction",
        "input",
    ],
    "answer": [
        "gold",
        "answerkey",
        "ground_truth",  # beside it, "answer" is the model's
        "answer",
        "final_answer",
        "final_ans",
        "lsolutions",
        "target",
        "solution",
    ],
    "response": ["response", "ori_output", "completion", "generation", "model_output", "output"],
    "reasoning": ["reasoning", "reasoning_content", "thinking"],
}
_MAX_GOLD_CHARS = 300

log = logging.getLogger(__name__)


class RowReader:
    """Reads several sources under one `data.columns`, each of which must fit at least one of them."""

    def __init__(self, columns: Columns) -> None:
        self._chosen = {field: [name.lower() for name in names] for field, names in columns if names}
        self._unmatched = set(self._chosen)
        self._seen: dict[str, None] = {}

    def read(self, source: Source, with_responses: bool = False) -> list[Row]:
        """Rows of `question` and `gold`; with responses also `response` and `finished`."""
        rows = _each(
            source, [(place, row) for place, row in source.rows if any(map(_filled, row.values()))], _normalized
        )
        if empty := len(source.rows) - len(rows):
            log.warning("%s: skipped %d empty rows", source.name, empty)
        if not rows:
            raise RunError(f"{source.name} has no rows")
        present = dict.fromkeys(name for _, row in rows for name in row)
        self._seen |= {} if source.preset else present
        fields = list(_USUAL) if with_responses else ["question", "answer"]
        names = {field: self._find(field, source, present) for field in fields}
        return [row for _, row in _each(source, rows, lambda row: _parse(row, names, source.separator))]

    def check_all_matched(self) -> None:
        for field in sorted(self._unmatched):
            found = f"the columns are {', '.join(self._seen)}" if self._seen else "presets take no column settings"
            raise RunError(f"data.columns.{field}={','.join(self._chosen[field])}: no such column was read; {found}")

    def _find(self, field: str, source: Source, present: dict[str, None]) -> list[str]:
        chosen = self._chosen.get(field)
        if chosen and not source.preset and all(name in present for name in chosen):
            self._unmatched.discard(field)
            return chosen
        for names in map(str.split, _USUAL[field]):
            if all(name in present for name in names):
                return names
        if field == "reasoning":
            return []
        wanted = f"no column {','.join(chosen)}" if chosen else f"no {field} column"
        raise RunError(f"{source.name} has {wanted}; set data.columns.{field} to one of: {', '.join(present)}")


def _each(source: Source, rows: list[tuple[str, Row]], convert: Callable[[Row], Row]) -> list[tuple[str, Row]]:
    converted, faults = [], []
    for place, row in rows:
        try:
            converted.append((place, convert(row)))
        except ValueError as error:
            faults.append(f"{place}: {error}")
    # MATH has a few solutions with an empty box. Many bad rows mean a wrong column.
    if faults and not (source.on_hub and len(faults) <= len(rows) // 20):
        raise RunError(f"{source.name}, {faults[0]}")
    if faults:
        log.warning("%s: skipped %d unusable rows, such as %s", source.name, len(faults), faults[0])
    return converted


def read_traces(key: str, name: str) -> list[Row]:
    """A file of traces whose columns have the usual names."""
    reader = RowReader(Columns(question=(), answer=(), response=(), reasoning=()))
    return reader.read(read_source(key, name, "train"), with_responses=True)


def _normalized(row: Row) -> Row:
    """Lower-case names, with a chat's last exchange as `question` and `response`."""
    cells = {str(name).strip().lower(): value for name, value in row.items()}
    for name in ("messages", "prompt", "completion"):
        turns = cells.get(name)
        if isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
            last = {turn.get("role"): turn for turn in turns}
            if "user" in last:
                cells.setdefault("question", last["user"].get("content"))
            if "assistant" in last:
                cells.setdefault("response", last["assistant"].get("content"))
                cells = {key: last["assistant"][key] for key in _USUAL["reasoning"] if key in last["assistant"]} | cells
    return _with_choices(cells)


def _with_choices(cells: Row) -> Row:
    """A multiple-choice question as one text, from either layout of CommonsenseQA and ARC."""
    question = cells.get("question")
    stem, choices = question, cells.get("choices")
    if isinstance(question, dict):
        stem, choices = question.get("stem"), question.get("choices")
    if isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        choices = {key: [choice.get(key) for choice in choices] for key in ("label", "text")}
    if isinstance(choices, list):
        raise ValueError("its choices have no labels; write them into the question, and remove the column")
    if not (isinstance(stem, str) and isinstance(choices, dict) and {"label", "text"} <= set(choices)):
        return cells
    options = [f"{label}. {text}" for label, text in zip(choices["label"], choices["text"], strict=True)]
    return cells | {"question": "\n".join([stem, *options, "Answer with the letter of the best choice."])}


def _parse(row: Row, names: dict[str, list[str]], separator: str | None) -> Row:
    cells = {field: [_text(row.get(name), name) for name in columns] for field, columns in names.items()}
    question = " ".join(cell.strip() for cell in cells["question"]).strip()
    gold = gold_answer(" ".join(cells["answer"]))
    for field, value in (("question", question), ("answer", gold)):
        if not value:
            raise ValueError(f"the {field} (column {','.join(names[field])}) is empty")
    if len(gold) > _MAX_GOLD_CHARS or "\\boxed" in gold:
        raise ValueError(f"column {names['answer'][0]} holds a text with no \\boxed{{}} or #### answer in it")
    if separator == ";" and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", gold):
        raise ValueError(f"with semicolons, {gold} may be thousands or decimals; save the file with commas")
    if separator and re.fullmatch(r"-?[\d.]+,(?:\d\d?|\d{4,})|-?0,\d+", gold):
        raise ValueError(f"the answer {gold} may have a decimal comma; write a point, or a space after a list's comma")
    if re.fullmatch(r"-?\d{1,3}(?:[\xa0\u202f]\d{3})+(?:\.\d+)?", gold):
        gold = "".join(gold.split())
    # 39.0 in one export is 39 in the next.
    parsed: Row = {"question": question, "gold": re.sub(r"\A(-?\d+)\.0+\Z", r"\1", gold)}
    if "response" in cells:
        response, reasoning = "\n".join(cells["response"]), "\n".join(cells["reasoning"])
        separate = reasoning.strip() and THINK_CLOSE not in response and reasoning.strip() not in response
        parsed["response"] = join_response(reasoning, response) if separate else response
        parsed["finished"] = (
            str(row.get("finished")).lower() not in ("false", "0") and row.get("finish_reason") != "length"
        )
    return parsed


def _text(value: Any, name: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise ValueError(f"column {name} holds a {type(value).__name__}, not one text or number")
    text = str(value) if _filled(value) else ""
    text.encode()  # a lone surrogate would otherwise fail in the tokenizer, after the model has loaded
    return text.replace("\r\n", "\n")


def _filled(value: Any) -> bool:
    return value is not None and value == value and str(value).strip() != ""  # NaN differs from itself
