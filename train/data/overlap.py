"""Tell whether a question is one of a set, though it is spelt otherwise or has words added or taken away."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import chain

from train.store.files import digest

_NUMBER = r"\d+(?:[.,]\d+)*"
# Chinese and Japanese have no spaces, so there a character counts as a word.
_WORD = re.compile(rf"{_NUMBER}|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|[-+*/=<>^×÷−]")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[。？！：\n])")
_SPELT = re.compile(
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(thir|four|fif|six|seven|eigh|nine)teen"
    "|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|half|third|quarter|twice|double|triple"
    "|[零一二两三四五六七八九十百千万]"
)
_SHARED = 0.7  # of a question's weight, for another to count as holding it
_CANDIDATES = 20  # questions compared in full, for each that is looked up
_COMMON = 50  # a phrase in more questions than this is a template's, and finds no candidates
_TRIMMED = 3  # sentences that may have been added at each end of a question that an adapter saw

Phrase = tuple[str, ...]


class Questions:
    """A set of questions. Building it and asking it take time in proportion to the text."""

    def __init__(self, questions: Iterable[str]) -> None:
        self._words = list(dict.fromkeys(map(_words, questions)))
        self._exact = set(self._words)
        self._holders: dict[Phrase, list[int]] = defaultdict(list)
        for index, words in enumerate(self._words):
            for phrase in _phrases(words):
                self._holders[phrase].append(index)

    def __contains__(self, question: str) -> bool:
        """Whether it holds one of the set, or one of them holds it, nearly word for word and number for number."""
        if (words := _words(question)) in self._exact:
            return True
        holders = (self._holders.get(phrase, ()) for phrase in sorted(_phrases(words)))
        votes = Counter(chain.from_iterable(each for each in holders if len(each) <= _COMMON))
        others = (self._words[index] for index, _ in votes.most_common(_CANDIDATES))
        return any(self._is_within(other, words) or self._is_within(words, other) for other in others)

    def _is_within(self, part: Phrase, whole: Phrase) -> bool:
        if _numbers(part) not in _numbers(whole):
            return False
        # An instruction that many questions share says nothing of which question this is.
        weights = {phrase: 1 / max(1, len(self._holders.get(phrase, ())) - 1) for phrase in _phrases(part)}
        return sum(weights[phrase] for phrase in weights.keys() & _phrases(whole)) >= _SHARED * sum(weights.values())


def seen_keys(questions: Iterable[str]) -> list[str]:
    """Digests by which `was_seen` knows these questions again, and from which they cannot be read."""
    return sorted({key for question in questions for key in ["=" + _key(question), *_keys_of_parts(question)]})


def was_seen(question: str, seen: Collection[str]) -> bool:
    """Whether it is one of those questions, with at most a few sentences more or fewer at its ends."""
    return _key(question) in seen or any("=" + key in seen for key in _keys_of_parts(question))


def _keys_of_parts(question: str) -> list[str]:
    sentences = [sentence for sentence in _SENTENCE_END.split(question) if _words(sentence)]
    ends = [(first, len(sentences) - last) for first in range(_TRIMMED + 1) for last in range(_TRIMMED + 1)]
    return [_key(" ".join(sentences[first:last])) for first, last in ends if first < last]


def _key(question: str) -> str:
    return digest(_words(question))


def _words(question: str) -> Phrase:
    """Its words, numbers and operators, without case, punctuation or the commas inside numbers."""
    text = unicodedata.normalize("NFKC", question).casefold()
    return tuple(_WORD.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))) or (text,)


def _phrases(words: Phrase) -> set[Phrase]:
    return set(zip(words, words[1:], words[2:], strict=False)) or {words}


def _numbers(words: Phrase) -> str:
    """In order, in a form where one list is a substring of another exactly if it is a run of it."""
    return " " + "".join(f"{word} " for word in words if word[:1].isdigit() or _SPELT.fullmatch(word))
