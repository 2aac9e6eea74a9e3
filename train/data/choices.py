"""Multiple choice: options in any layout become lettered lines of the question, and the gold becomes a letter."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice, takewhile
from string import ascii_uppercase
from typing import Any

from train.data.cells import filled, listed, structure, text
from train.data.golds import bare_gold
from train.data.layouts import OPTION_COLUMN, WRONG_OPTION_COLUMN
from train.errors import RunError
from train.store.files import Row, digest
from tts.grading.notation import as_words, folded, normalized

LETTER = re.compile(r"(?:\\text\w*\{)?\(?([A-Ja-j])\)?\}?")
_INSTRUCTIONS = ("Answer with the letter of the best choice.", "Answer with the letters of all the right choices.")
_FIRST_LABEL = re.compile(r"(?:(?<![!-~])|(?<=[( ]\)))([(\[]?)([Aa])( ?[).:\]、])")
_LABEL = re.compile(r"(?:(?:option|choice)[ _]?)?[(\[]?([a-z]|\d\d?)(?:\s?[)\]].*|[.:](?:\s.*)?)?", re.I | re.DOTALL)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Option:
    label: str  # as the model sees it
    text: str
    key: str  # what the file calls it
    is_several: bool = False  # such as AD, which stands for two options


@dataclass(frozen=True)
class Choices:
    """A question with its options."""

    question: str
    options: list[Option]
    right: Option | None = None  # where we chose the order, so that a letter in an existing response means nothing
    are_shown: bool = False  # by the question itself

    def asked(self, several_right: bool) -> str:
        """The question as the model sees it."""
        lines = [f"{option.label}. {option.text}" for option in self.options if option.text]
        return self.question if self.are_shown else "\n".join([self.question, *lines, _INSTRUCTIONS[several_right]])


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
        return Choices(question, options)
    else:
        options = _options(values[0] if len(values) == 1 else list(cells.values()), column)
    if sum(bool(option.text) for option in options) < 2:
        raise ValueError(f"column {column} holds no list of options; mend it, or set data.columns.choices=none")
    if shown := _as_shown(question, options):
        return Choices(question, shown, are_shown=True)
    return Choices(question, options, _by_text(gold, options) if shuffled else None)


def holds_options(value: Any) -> bool:
    """False for what else is called `options` or `choices`: a sampler's settings, and a server's replies."""
    value = structure(value)
    if isinstance(value, dict):
        return "text" in value or (bool(value) and all(_LABEL.fullmatch(str(key)) for key in value))
    return filled(value) and not any(isinstance(item, dict) and "finish_reason" in item for item in listed(value))


def option_columns(columns: dict[str, list[Any]], golds: list[Any]) -> list[str]:
    """A run such as `A, B, C` or `option_1, option_2`, or else the wrong answers that go with a right one."""
    runs: dict[tuple[str, bool], dict[int, str]] = {}
    for name in columns:
        if (match := OPTION_COLUMN.fullmatch(name)) and (match["stem"] or match["label"].isalpha()):
            numbered = match["label"].isdigit()
            position = int(match["label"]) if numbered else ord(match["label"]) - ord("a") + 1
            runs.setdefault((match["stem"], numbered), {})[position] = name
    for (stem, _), run in runs.items():
        names = [run[position] for position in takewhile(run.__contains__, count(0 if 0 in run else 1))]
        # Columns `a` and `b` may be operands, and `answer_1` a model's attempt. Options are what the golds point to.
        values = {str(value).strip() for name in names for value in columns[name]} | set(map(str, range(len(run) + 1)))
        by_value = (
            len(names) > 2 and names[0][-1] == "a" and sum(str(g).strip() in values for g in golds) >= 0.9 * len(golds)
        )
        by_letter = 2 * sum(bool(re.fullmatch(r"\(?[A-Za-z](?:[).:].*)?", str(g).strip())) for g in golds) > len(golds)
        if len(names) > 1 and (stem not in ("", "answer", "ans") or by_letter or by_value):
            return names
    wrong = sorted(filter(WRONG_OPTION_COLUMN.fullmatch, columns))
    return wrong if len(wrong) > 1 or "".join(wrong).endswith("s") else []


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
    capitals = set(re.findall(r"(?<![A-Za-z\\'])[A-Z](?![A-Za-z'])", folded(question).replace("\\n", " ")))
    return letter.upper() in _inline(question) or (letter.upper() in capitals and len(capitals) > 1)


def options_in(question: str) -> list[Option]:
    """The options that a question lists itself. Two letters may only name its parts, so it takes three."""
    shown = _inline(question) if "C" in question or "Ｃ" in question else {}
    return [Option(letter, item.partition("\n")[0], letter) for letter, item in shown.items() if len(shown) > 2]


def option_with_value(gold: str, options: list[Option]) -> Option | None:
    """The one option that is the gold, however the two are spaced or set as math."""
    wanted = as_words(normalized(gold)).replace(" ", "") if options else ""
    alike = [option for option in options if as_words(normalized(option.text)).replace(" ", "") == wanted]
    return Option(alike[0].label, gold, alike[0].key) if len(alike) == 1 else None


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
    plain = folded(written)
    for first in islice(_FIRST_LABEL.finditer(plain), 100):
        start = first.end()
        options: list[str] = []
        for letter in ascii_uppercase[1:] if first[2] == "A" else ascii_uppercase[1:].lower():
            label = re.escape(f"{first[1]}{letter}{first[3]}")
            # One that starts a line goes first, since an option may end in "vitamin B."
            on_its_line, anywhere = re.compile(rf"\n\s*{label}"), re.compile(rf"(?:\s*[,;|]\s*|(?<![!-~])){label}")
            if not (after := on_its_line.search(plain, start) or anywhere.search(plain, start)):
                break
            options, start = [*options, written[start : after.start()]], after.end()
        if options and len(options) + 1 >= len(found):
            found = dict(zip(ascii_uppercase, map(str.strip, [*options, written[start:]]), strict=False))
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
    labelled = {option.key: option for option in options if option.text}
    keys = list(re.sub("[, ]", "", gold))
    if len(keys) > 1 and keys == sorted(labelled.keys() & keys) and gold.isupper() and not _by_text(gold, options):
        return Option("".join(labelled[key].label for key in keys), gold, gold, is_several=True)
    return labelled.get(key)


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
