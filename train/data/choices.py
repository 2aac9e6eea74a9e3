"""Multiple choice: options in any layout become lettered lines of the question, and the gold becomes a letter."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from train.data.cells import filled, listed, structure, text
from train.data.golds import bare_gold
from train.data.names import WRONG_OPTION_COLUMN
from train.errors import RunError
from train.store.files import Row, digest

_INSTRUCTION = "Answer with the letter of the best choice."
_FIRST_LABEL = re.compile(r"(?<!\S)([(\[]?)([Aa])( ?[).:\]])")
_LABEL = re.compile(r"(?:(?:option|choice)[ _]?)?[(\[]?([a-z]|\d\d?)(?:\s?[)\]].*|[.:](?:\s.*)?)?", re.I | re.DOTALL)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Option:
    label: str  # as the model sees it
    text: str
    key: str  # what the file calls it


@dataclass(frozen=True)
class Choices:
    """A question as the model sees it, with the options that it shows."""

    question: str
    options: list[Option]
    right: Option | None = None  # where we chose the order, so that a letter in an existing response means nothing


Reading = Callable[[str, list[Option]], Option | None]


def choices_of(question: str, gold: str, cells: Row) -> Choices | None:
    """`cells` are those that hold the options: one with all of them, or one for each."""
    values = [structure(value) for value in cells.values()]
    if not any(map(filled, values)):
        return None
    column = ",".join(cells)
    shuffled = all(map(WRONG_OPTION_COLUMN.fullmatch, cells))
    if shuffled:
        wrong = [text(item, column).strip() for value in values for item in listed(value)]
        texts = sorted(dict.fromkeys(filter(None, [gold.strip(), *wrong])), key=lambda item: digest([question, item]))
        options = _lettered(texts)
    elif len(values) == 1 and (options := _with_own_labels(values[0])):
        return Choices(_asked(question, options), options)
    else:
        options = _options(values[0] if len(values) == 1 else list(cells.values()), column)
    if sum(bool(option.text) for option in options) < 2:
        raise ValueError(f"column {column} holds no list of options; mend it, or set data.columns.choices=none")
    if shown := _as_shown(question, options):
        return Choices(question, shown)
    return Choices(_asked(question, options), options, _by_text(gold, options) if shuffled else None)


def holds_options(value: Any) -> bool:
    """False for what else is called `options` or `choices`: a sampler's settings, and a server's replies."""
    value = structure(value)
    if isinstance(value, dict):
        return "text" in value or (bool(value) and all(_LABEL.fullmatch(str(key)) for key in value))
    return filled(value) and not any(isinstance(item, dict) and "finish_reason" in item for item in listed(value))


def reading_of(source: str, golds: list[tuple[str, list[Option]]], are_numbers: bool) -> Reading:
    """How these golds name their options. One row cannot show whether 2 is B, C or an option's text; a column can."""
    readings: dict[str, Reading] = {
        "as labels": _by_label,
        "as the options' texts": _by_text,
        "as positions from 0": lambda gold, options: _by_position(gold, options, 0),
        "as positions from 1": lambda gold, options: _by_position(gold, options, 1),
    }
    picks = {name: [read(gold, options) for gold, options in golds] for name, read in readings.items()}
    fits = {name: sum(map(bool, picked)) for name, picked in picks.items()}
    best = [name for name in readings if fits[name] == max(fits.values())]
    if best[0] == "as labels":
        return lambda gold, options: _by_label(gold, options) or _by_text(gold, options) or _in_solution(gold, options)
    if any(picks[name] != picks[best[0]] for name in best):
        doubt = f"{source}: the answers can be read {' or '.join(best)}"
        if not (are_numbers and "as positions from 0" in best):
            raise RunError(f"{doubt}; write them as letters")
        log.warning("%s; counting from 0, as `datasets` does", doubt)
        return readings["as positions from 0"]
    if best[0] == "as the options' texts":
        return lambda gold, options: _by_text(gold, options) or _by_label(gold, options)
    return readings[best[0]]


def shows_letter(question: str, letter: str) -> bool:
    """Whether the question offers this letter among others, as an option or as the name of a point."""
    capitals = set(re.findall(r"(?<![A-Za-z\\'])[A-Z](?![A-Za-z'])", question))
    return letter.upper() in _inline(question) or (letter.upper() in capitals and len(capitals) > 1)


def _asked(question: str, options: list[Option]) -> str:
    return "\n".join([question, *(f"{option.label}. {option.text}" for option in options if option.text), _INSTRUCTION])


def _with_own_labels(value: Any) -> list[Option]:
    """Either layout of CommonsenseQA and ARC, whose labels and texts are shown untouched."""
    if isinstance(value, dict) and {"label", "text"} <= set(value):
        value = [
            {"label": label, "text": item}
            for label, item in zip(listed(value["label"]), listed(value["text"]), strict=True)
        ]
    if not all(isinstance(item, dict) and {"label", "text"} <= set(item) for item in listed(value)):
        return []
    return [Option(str(item["label"]), text(item["text"], "choices"), str(item["label"]).upper()) for item in value]


def _options(value: Any, column: str) -> list[Option]:
    if isinstance(value, str):
        value = _inline(value) or re.split(r"\n+" if "\n" in value.strip() else r"\|", value.strip())
    if isinstance(value, dict) and "text" not in value:
        keys = {(label[1] if (label := _LABEL.fullmatch(str(key))) else str(key)).upper(): key for key in value}
        names = sorted(keys, key=lambda name: (len(name), name))
        options = _lettered([text(value[keys[name]], column).strip() for name in names])
        own_letters = set(names) <= set(ascii_uppercase)
        return [Option(n if own_letters else o.label, o.text, n) for n, o in zip(names, options, strict=True)]
    items = listed(value["text"] if isinstance(value, dict) else value)
    texts = [text(item.get("text", item) if isinstance(item, dict) else item, column).strip() for item in items]
    options = _lettered(texts)
    labels = [re.match(rf"[(\[]?{option.label} ?[).:\]]\s*", option.text, re.IGNORECASE) for option in options]
    if all(label or not item for label, item in zip(labels, texts, strict=True)):
        return _lettered([item[label.end() :] if label else "" for label, item in zip(labels, texts, strict=True)])
    return options


def _lettered(texts: list[str]) -> list[Option]:
    if len(texts) > len(ascii_uppercase):
        raise ValueError(f"it has {len(texts)} options, and there are only {len(ascii_uppercase)} letters")
    return [Option(letter, item, letter) for letter, item in zip(ascii_uppercase, texts, strict=False)]


def _inline(written: str) -> dict[str, str]:
    """The options in "A) one B) two". All the labels must have the style of the first."""
    found: dict[str, str] = {}
    for first in _FIRST_LABEL.finditer(written):
        rest = written[first.end() :]
        options: list[str] = []
        for letter in ascii_uppercase[1:] if first[2] == "A" else ascii_uppercase[1:].lower():
            label = re.escape(f"{first[1]}{letter}{first[3]}")
            # One that starts a line goes first, since an option may end in "vitamin B."
            after = re.search(rf"\n\s*{label}", rest) or re.search(rf"(?:\s*[,;|]\s*|\s){label}", rest)
            if not after:
                break
            options, rest = [*options, rest[: after.start()]], rest[after.end() :]
        if options and len(options) + 1 >= len(found):
            found = dict(zip(ascii_uppercase, map(str.strip, [*options, rest]), strict=False))
    return found


def _as_shown(question: str, options: list[Option]) -> list[Option]:
    """The options under the letters that the question gives them, if it lists them all already."""
    shown = _inline(question)
    last = max(shown, default="")
    relabelled = []
    for option in options:
        letters = [letter for letter, item in shown.items() if _squeezed(item) == _squeezed(option.text)]
        if not letters and option.text and not (shown and shown[last].startswith(option.text)):
            return []
        letter = option.label if option.label in letters or not option.text else [*letters, last][0]
        # A letter in the gold column is the one that the question shows.
        relabelled.append(Option(letter, option.text, letter if option.key == option.label else option.key))
    return relabelled


def _by_label(gold: str, options: list[Option]) -> Option | None:
    label = _LABEL.fullmatch(gold.strip())
    key = (label[1] if label else gold.strip()).upper()
    return next((option for option in options if option.key == key and option.text), None)


def _by_text(gold: str, options: list[Option]) -> Option | None:
    exact = [option for option in options if option.text.strip() == gold.strip()]
    alike = [option for option in options if _squeezed(option.text).lower() == _squeezed(gold).lower()]
    return exact[0] if exact else alike[0] if len(alike) == 1 else None


def _by_position(gold: str, options: list[Option], first: int) -> Option | None:
    number = re.fullmatch(r"(\d\d?)(?:\.0+)?", gold.strip())
    position = int(number[1]) - first if number else -1
    return options[position] if 0 <= position < len(options) and options[position].text else None


def _in_solution(solution: str, options: list[Option]) -> Option | None:
    with suppress(ValueError):
        gold = re.sub(r"\A\\text\w*\{(.*)\}\Z", r"\1", bare_gold(solution, "answer"))
        return _by_label(gold, options) or _by_text(gold, options)
    return None


def _squeezed(written: str) -> str:
    return " ".join(written.split()).removesuffix(".")
