"""Decide which column holds what: by the settings, by a known layout, or else by names that can be read one way."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from train.data.cells import MAX_CELL_CHARS, Number, filled, listed
from train.data.chats import generations, spoken
from train.data.choices import holds_options, option_columns
from train.data.layouts import BARE_GOLDS, PICTURE, POSSIBLE, SURE_GOLDS, USUAL, VERDICT, Layout, known_layout
from train.data.rows import CUT_OFF, RowReader
from train.data.sources import Source
from train.errors import RunError
from train.store.files import Row
from tts.grading.answers import LAST_NUMBER
from tts.grading.grade import Judgement, Verdict, compare, judge
from tts.text.markers import find_markers

NONE = ["none"]  # in data.columns: read no such column
RARE = 0.05  # of a source's rows; a fault in more of them means that it is misread
_SAMPLE = 200  # rows


class ColumnFinder:
    """Finds the layout of one source. Where two columns hold one field in different rows, it merges them in `rows`."""

    def __init__(self, source: Source, rows: list[Row]) -> None:
        self._source, self._rows, self._sample = source, rows, rows[:: len(rows) // _SAMPLE + 1]
        self.columns: dict[str, list[Any]] = {}  # each with the first of its cells that are filled
        for row in rows:
            for name, value in row.items():
                if len(values := self.columns.setdefault(name, [])) < _SAMPLE and filled(spoken(value)):
                    values.append(value)
        self.known = known_layout(set(self.columns))
        self._layout: Layout = {}
        self._doubts: dict[str, str] = {}  # by field
        self._golds = cache(self._read_golds)

    def layout(self, chosen: Layout, with_responses: bool, needs_gold: bool) -> Layout:
        """The columns of each field. A source that can be read in two ways is refused, with the settings for each."""
        given = {field: self._merged(names.split("|")) for field, names in self.known.fields.items()} | chosen
        layout = self._layout = {field: [] if names == NONE else names for field, names in given.items()}
        layout["picture"] = list(filter(PICTURE.fullmatch, self.columns))
        if not layout.setdefault("question", self._question()):
            raise RunError(f"{self._source.name} {self._lacks('question')}")
        self._choose("context", self._contexts, self._same_cells)
        layout.setdefault("group", self._beside("group")[:1])
        layout.setdefault("choices", self._choices())
        if with_responses:
            self._choose("response", self._responses, self._same_cells)
            self._choose("reasoning", self._reasonings, self._same_cells)
            layout["finished"] = [name for name in CUT_OFF if self.columns.get(name)]
        self._choose("answer", self._answers, self._same_golds)
        if with_responses and not self._doubts:
            self._check_responses(is_gold_sure="answer" in given)
        if with_responses and needs_gold and layout["answer"] and not self._doubts and "answer" not in given:
            self._check_some_are_right(layout["answer"][0])
        if needs_gold and not layout["answer"]:
            self._doubts.setdefault("answer", self._lacks("answer"))
        if not layout["choices"] and "choices" not in given:
            self._check_golds_are_not_positions()
        if self._doubts:
            raise RunError("\n".join(f"{self._source.name} {doubt}" for doubt in self._doubts.values()))
        return {field: layout[field] for field in layout if with_responses or field not in ("response", "reasoning")}

    def unread(self) -> list[str]:
        """The columns that are filled, of which no part is read."""
        read = [f"{name}." for names in self._layout.values() for name in names]
        unread = [name for name in self._free() if not any(_overlap(f"{name}.", other) for other in read)]
        return [name for name in unread if name.rpartition(".")[0] not in unread]

    def offers(self, field: str, names: list[str]) -> str:
        """A line for each column, with the setting that chooses it and a sample."""
        samples = [f"  {_texts(self.columns[name][0])[0][:60]!r}" if self.columns.get(name) else "" for name in names]
        return "".join(f"\n  {_setting(field, name)}{sample}" for name, sample in zip(names, samples, strict=True))

    def other_golds(self) -> list[str]:
        """The columns that are not read, though their names could be a gold's."""
        return self._named("answer", lambda name: not self._is_verdict(name))

    def _choose(self, field: str, candidates: Callable[[], list[str]], same: Callable[[str, str], bool]) -> None:
        """Take the first candidate if its name is a usual one and the others agree with it."""
        if field in self._layout:
            return
        names = candidates()
        if not names or (_is_usual(names[0], field) and all(same(names[0], other) for other in names[1:])):
            self._layout[field] = self._merged(names)
        else:
            self._layout[field] = []
            self._doubt(
                field,
                f"does not show which column holds the {field}",
                names + NONE * (field in ("context", "reasoning")),
            )

    def _doubt(self, field: str, cause: str, names: list[str]) -> None:
        self._doubts[field] = f"{cause}; add one of these settings:{self.offers(field, names)}"

    def _lacks(self, field: str) -> str:
        if any(name.count("_") > 5 and "." not in name[:-1] for name in self.columns):
            return f"has no {field} column, and seems to have no header; add a line of column names"
        names = [name for name in self._free() if not isinstance(spoken(self.columns[name][0]), dict)]
        names += self._layout["answer"] if field == "response" else []
        # A nested mapping may have a key for each token, so outer columns go first.
        names.sort(key=lambda name: (self._is_wordy(name) == (field == "answer"), name.count(".")))
        return f"has no {field} column; set data.columns.{field} to the right one:{self.offers(field, names[:15])}"

    # The candidates for each field

    def _free(self) -> list[str]:
        taken = {name for names in self._layout.values() for name in names}
        return [name for name, values in self.columns.items() if values and name not in taken]

    def _named(self, field: str, fits: Callable[[str], bool] = bool) -> list[str]:
        """Free columns of a usual name, then of a possible one. Nested ones count only if no outer one is usual."""
        free = self._free()
        outer = [name for name in USUAL[field] if name in free and fits(name)]
        nested = [name for leaf in USUAL[field] for name in free if name.endswith(f".{leaf}") and fits(name)]
        possible = [name for name in free if field in POSSIBLE and POSSIBLE[field].fullmatch(name) and "." not in name]
        return list(dict.fromkeys([*(outer or nested), *filter(fits, possible)]))

    def _beside(self, field: str) -> list[str]:
        """What belongs to a nested question sits beside it or inside it."""
        question = self._layout["question"][0]
        return self._named(field, lambda name: name.rpartition(".")[0] in ("", question, question.rpartition(".")[0]))

    def _question(self) -> list[str]:
        usual = [names for names in map(str.split, USUAL["question"]) if set(names) <= set(self._free())]
        if usual and len(usual[0]) == 1:
            return self._merged(usual[0] + [names[0] for names in usual[1:] if names[0].endswith(".user")])
        return usual[0] if usual else self._named("question")[:1]

    def _contexts(self) -> list[str]:
        """Passages that the questions lack. Of one that is not text, a part may be, so the parts are offered."""
        question = self._layout["question"][0]
        asked = [(row, _texts(row.get(question))[0]) for row in self._sample]
        names = [name for name in self._beside("context") if any(_texts(row.get(name))[0] not in q for row, q in asked)]
        parts = [name for name in self._free() if name.rpartition(".")[0] in names]
        return list(filter(self._is_prose, names + parts))

    def _choices(self) -> list[str]:
        options = {name: self.columns[name] for name in self._free() if any(map(holds_options, self.columns[name]))}
        golds = [cell for name in self._layout.get("answer") or self.other_golds()[:1] for cell in self.columns[name]]
        return [name for name in self._beside("choices") if name in options][:1] or option_columns(options, golds)

    def _responses(self) -> list[str]:
        def fits(name: str) -> bool:
            if name in USUAL["answer"] or (name.endswith("choices") and holds_options(self.columns[name][0])):
                return False
            # Beside `response`, a chat's own reply is the reference, unless the two are the same.
            if name.endswith(".assistant") and "response" in self.columns:
                return self._same_cells("response", name)
            return _is_usual(name, "response") or self._is_wordy(name)

        return self._named("response", fits)

    def _reasonings(self) -> list[str]:
        names = list(filter(self._is_prose, self._beside("reasoning")))
        responses = [_texts(cell)[0] for name in self._layout["response"] for cell in self.columns[name][:20]]
        possible = [] if any(map(find_markers, responses)) else list(filter(self._is_wordy, names))
        return [name for name in names if _is_usual(name, "reasoning")] or possible

    def _answers(self) -> list[str]:
        names = self.other_golds()
        if sure := [name for name in names if name.rpartition(".")[2] in SURE_GOLDS]:
            names = sure
        elif self._layout["choices"] or any(name.rpartition(".")[2] in BARE_GOLDS for name in names):
            names = [name for name in names if not name.endswith("solution")] or names
        return [name for name in names if len(names) > 1 and self._holds_golds(name)] or names[:1]

    def _merged(self, names: list[str]) -> list[str]:
        """The first column, whose empty cells now hold the others'."""
        for other in names[1:]:
            for row in self._rows:
                if not filled(row.get(names[0])) and filled(row.get(other)):
                    row[names[0]] = row[other]
        return names[:1]

    # Checks of the reading against the data

    def _check_responses(self, is_gold_sure: bool) -> None:
        golds, responses = self._layout["answer"], self._layout["response"]
        if not responses and self._solution_stands_in():
            self._layout["response"] = ["solution"]
        elif not responses:
            self._doubts["response"] = self._lacks("response")
        elif golds and (self._is_copy(golds[0], responses[0]) or (not is_gold_sure and self._is_extract(golds[0]))):
            others = self.other_golds() + golds * (not self._is_copy(golds[0], responses[0]))
            self._doubt("answer", f"has an answer column, {golds[0]}, that only repeats the response", others or NONE)

    def _solution_stands_in(self) -> bool:
        """As in ST-ICL's exemplars. It is its own gold only where nothing shows that it is a model's attempt."""
        if self._layout["answer"] != ["solution"]:
            return list(filter(self._is_wordy, self._free())) == ["solution"]
        telling = re.compile("|".join(names.pattern for names in (POSSIBLE["response"], POSSIBLE["answer"], VERDICT)))
        return self._is_wordy("solution") and not any(telling.fullmatch(n) or self._is_wordy(n) for n in self._free())

    def _is_copy(self, gold: str, response: str) -> bool:
        pairs = [(_texts(row.get(gold))[0], _texts(row.get(response))[0]) for row in self._sample]
        copies = sum(bool(one) and other.endswith(one) for one, other in pairs)
        return gold == response or (self._is_wordy(gold) and 2 * copies > len(pairs))

    def _is_extract(self, gold: str) -> bool:
        """Whether no response is wrong by this gold, though another column says that some are."""
        if gold.rpartition(".")[2] in SURE_GOLDS:
            return False
        flagged = [sum(map(_says_wrong, self.columns[name])) for name in self._free() if self._is_verdict(name)]
        if max([0, *flagged, *(self._differences(gold, n) for n in self.other_golds())]) <= RARE * len(self._sample):
            return False
        return all(judged.verdict is not Verdict.WRONG for judged in self._judged(gold))

    def _check_some_are_right(self, gold: str) -> None:
        stated = 0
        for judged in self._judged(gold):
            if judged.verdict is Verdict.CORRECT:
                return
            stated += judged.rule not in (None, LAST_NUMBER)
        if stated >= 50:
            self._doubt("answer", f"has no right answer among {stated}, by column {gold}", [*self.other_golds(), gold])

    def _judged(self, gold: str) -> Iterator[Judgement]:
        responses = (_texts(row.get(self._layout["response"][0]))[0] for row in self._sample)
        return (judge(*pair) for pair in zip(responses, self._golds(gold), strict=True) if pair[1])

    def _check_golds_are_not_positions(self) -> None:
        """Options under an unknown name, with golds that count into them, would pass for sums with small answers."""
        golds = {str(value) for name in self._layout["answer"] for value in self.columns[name]}
        for name in (name for name in self._free() if name not in [*USUAL["response"], *CUT_OFF]):
            sizes = {len(listed(cell)) for cell in self.columns[name]}
            fit = len(sizes) == 1 < min(len(golds), *sizes) and golds <= set(map(str, range(max(sizes) + 1)))
            if fit and self._is_prose(name):
                self._doubt("choices", f"has answers that may be positions in {name}", [name, *NONE])

    # What a column holds

    def _read_golds(self, column: str) -> list[str]:
        """The gold that each row of the sample would have, or ""."""
        layout = {field: names for field, names in self._layout.items() if field != "response"} | {"answer": [column]}
        golds = [""] * len(self._sample)
        with suppress(RunError):
            reader = RowReader(self._source, layout, self._sample, needs_gold=True, letters_are_choices=False)
            for index, row in enumerate(self._sample):
                with suppress(ValueError):
                    golds[index] = reader.read(row)[0]["gold"]
        return golds

    def _holds_golds(self, name: str) -> bool:
        return 2 * sum(map(bool, self._golds(name))) >= sum(filled(row.get(name)) for row in self._sample)

    def _differences(self, first: str, second: str) -> int:
        pairs = zip(self._golds(first), self._golds(second), strict=True)
        return sum(compare(*pair) is not Verdict.CORRECT for pair in pairs if all(pair))

    def _same_golds(self, first: str, second: str) -> bool:
        return not self._differences(first, second)

    def _same_cells(self, first: str, second: str) -> bool:
        pairs = ((_texts(row.get(first)), _texts(row.get(second))) for row in self._sample)
        return all(one == other for one, other in pairs if any(one) and any(other))

    def _is_prose(self, name: str) -> bool:
        items = [item for cell in self.columns[name] for item in listed(cell)]
        return all(isinstance(item, str) and not isinstance(item, Number) for item in items)

    def _is_wordy(self, name: str) -> bool:
        texts = [_texts(cell)[0][:200] for cell in self.columns.get(name, [])]
        return 2 * sum(text.count(" ") > 3 or len(re.findall(r"[^\0-~]", text)) > 8 for text in texts) > len(texts)

    def _is_verdict(self, name: str) -> bool:
        flags = "true|false|correct|incorrect" + ("" if self._layout.get("choices") else r"|[01](?:\.0)?")
        is_named = VERDICT.fullmatch(name.rpartition(".")[2]) is not None
        return is_named and all(re.fullmatch(flags, str(cell), re.IGNORECASE) for cell in self.columns[name])


def _setting(field: str, name: str) -> str:
    """Quoted, for the shell and for Hydra, unless both would take the name as it is."""
    is_bare = re.fullmatch(r"(?!true$|false$|null$|[\d._]+$)[\w.]+", name, re.ASCII)
    return f"data.columns.{field}={name}" if is_bare else shlex.quote(f'data.columns.{field}="{name}"')


def _is_usual(name: str, field: str) -> bool:
    return name in USUAL[field] or name.rpartition(".")[2] in USUAL[field]


def _says_wrong(cell: Any) -> bool:
    return str(cell).lower() in ("false", "0", "0.0", "incorrect")


def _overlap(name: str, other: str) -> bool:
    return name.startswith(other) or other.startswith(name)


def _texts(cell: Any) -> list[str]:
    texts = [str(item).strip() if filled(item) else "" for item in map(spoken, generations(cell))]
    return [text if len(text) <= MAX_CELL_CHARS else text[:100] for text in texts] or [""]
