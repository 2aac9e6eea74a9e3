"""Find the answer that a text gives."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import regex

from tts.grading.notation import CONJUNCTION, SUBSCRIPTS, SUPERSCRIPTS, VULGAR_FRACTIONS, folded, normalized
from tts.text.numbers import NUMBER, number_value
from tts.text.steps import MATH_SPAN

# The rules that find an answer, from the surest to the least sure.
FIELD, TAGS, BOX, ANNOUNCED = "json_field", "answer_tags", "box", "announced"
CHOICE, WORD, LAST_NUMBER = "choice", "word", "last_number"

Kind = Literal["choice", "yes_or_no", "other"]  # of a gold

_FIELD = re.compile(r"""[{,]\s*(["'])(?:(?:final|correct)[_ ]?)?(?:answer|choice|option|答案)s?\1\s*:\s*""", re.I)
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
# An empty box is an echo of the instruction, not an answer.
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{(?!\s*\})|\\boxed +(?P<bare>[^\s${]+)")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_TAGGED = re.compile(
    r"<answer>\s*+((?:(?!</?answer>).)++)</answer>|<\|begin_of_box\|>(.{1,500}?)<\|end_of_box\|>", re.I | re.S
)
_ANSWER_WORDS = "antwort|respuesta|resposta|réponse|risposta|ответ|jibu|jawaban|उत्तर|উত্তর|సమాధానం|الجواب|الإجابة"
_ANNOUNCEMENT = re.compile(
    rf"""(?: \banswer(?:[ ]is\b:?|\**:)
           | \b(?:{_ANSWER_WORDS})(?:[ ](?:ist|lautet|es|est|é|è|ni|হল|হলো)(?=[ :]):?|\**[ ]?:)
           | (?:答案|答え|정답|คำตอบ)\**(?:应该?|选项)?(?:[是为為は은]:?|คือ|[ ]?:|】[ ]?:?) | 答:
           | (?<![不可])[选選][择擇]?:?(?=[ *$(]*[A-J])
        )[\s*]*+
      | (?<!\S)\#{{4}}[ ]*(?=\S+[ \t]*$)
      | (?<=\n)A:[ ](?=[-$]*\d\S*\s*\Z)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_OPENS_WORKING = re.compile(r"(?:First|Let|Step|To|We)\b")
_CONCLUDES = re.compile(r"=|\b(?:so|thus|therefore|hence|that (?:makes|gives|leaves|is)|total|in all)\b", re.I)
_CHECKS = re.compile(r"\b(?:explanation|reason|because|check|verif|note)", re.IGNORECASE)
_FORMULA = re.compile(r"(?:=|\\propto|\\sim|∝).*(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])")
_PROSE = regex.compile(r"\\text\w*\{[^{}]*\}|\\[A-Za-z]+|(\p{L}{2}|\p{Lo})")  # the group leaves out LaTeX
_NEW_QUESTION = re.compile(
    r"^[ #*\[]*+(?:(?:New |Next )?(?:Question|Problem|Exercise)|Q|User|Human|Instruction)[ ]?(?P<number>\d*)[*\]]*:"
    r"|<\|(?:im_start|im_end|endoftext|eot_id|user)\|>|<｜(?:User|end▁of▁sentence)｜>",
    re.MULTILINE | re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:(?![.!?]\s|</?[a-z]{3,}>)[^\n]){0,500}")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")

_AND = rf"(?:,? ?{CONJUNCTION} ?|, | ?[，、] ?)"
_OPTION = r"(?i:option|choice|letter)\b[ :*]*"
_CHOICE = regex.compile(
    rf"(?:(?:the )?{_OPTION})?(?P<several>\(?[A-J]\)?(?:(?:{_AND}|,)\(?[A-J]\)?)+(?=[.*]*\s*$| ?\p{{Lo}}))"
    rf"|(?:the )?{_OPTION}[(\[]?(?P<named>[A-Ja-j])\b"
    r"|[(\[](?P<bracketed>[A-Ja-j])[)\]]"
    r"|(?:选项 ?)?(?P<bare>[A-J])(?=[.,):*，]| ?\p{Lo}|\s*$| because| since| [-–—] [A-Za-z]{2}| \()"
    r"|(?P<small>[a-j])(?=\)|[.*]*\s*$)"
)
_PICK = re.compile(
    r"(?:\A\s*|\b(?:choice|option) is:?\s+)\**(?:\(([A-J])\)|([A-J])(?=[.)]\s|\.?\**\s*\Z))"
    rf"|\b{_OPTION}\(?([A-J])\)?\**(?= is (?:the )?(?:correct|right)\b|\.?\**\s*\Z)"
)
_WITH_ITS_TEXT = re.compile(rf"(?:\A\s*|\b{_OPTION})\(?([A-J])\)[^\n]{{0,40}}\s*\Z")
_YES_OR_NO = re.compile(r"[\s*]*+((?i:yes|no|true|false))(?=[.,!*;:]|[ \t]*$| [-–—] )", re.MULTILINE)
_WORDS = re.compile(r"[\s*\"]*+([^\W\d_]++(?:[ -][^\W\d_]++){0,2})[.!*\"]*\s*")

_UNDELIMITED_MATH = re.compile(
    r"[-\d(\[\\](?=.*(?:\\[a-z]|[\^√π]|\d, ?-?[\d.]+[)\]]))"
    r"(?:\\text\{[^{}]*\}|\\[a-z]+|[^A-Za-z]|[A-Za-z](?![A-Za-z]))*"
)
# A term is a number with all that clings to it, so that no part of 4√5, 2^10 or 6:30 passes for the whole.
_GROUP = r"(?:\{(?:[^{}]|\{[^{}]{0,40}\}){1,80}\}|\([^()]{1,40}\))"
_CONSTANT = (
    rf"(?:(?:[√∛∜]|(?:\\|(?<![A-Za-z]))sqrt)(?:\[\d\])? ?(?:{_GROUP}|[\d.]*\d|[a-z]\b)|π|\\pi\b|[{VULGAR_FRACTIONS}])"
)
_FACTOR = rf"(?:{NUMBER}|{_CONSTANT}|\\[dt]?frac{_GROUP}{_GROUP})"
_CLINGING = (
    rf"(?: ?\*? ?{_CONSTANT}| ?pi\b|/{_FACTOR}|[\^_](?:{_GROUP}|-?\d+|[a-z]\b)|[{SUPERSCRIPTS}{SUBSCRIPTS}]+"
    r"|(?<!,\d)(?<!,\d\d)(?:,|\{,\})\d\d?(?![,.]?\d)"  # a decimal comma
    r"|:\d\d?(?!\d)|!(?=\.)|\([^()]{0,20}[√π\\][^()]{0,20}\)| ?(?:ln|log|sin|cos|tan)[ (]\w+\)?"
    rf"| ?[x×*·] ?10[{SUPERSCRIPTS}]+| ?(?i:[ap]\.?m)\b| (?:squared|cubed|factorial)\b|(?!s)[a-z](?![A-Za-z\d]))"
)
# After a word, a dash is a hyphen, except in a script that has no spaces to set a minus sign apart.
_MINUS = r"(?<![\p{Word_Break=ALetter}\p{N}_)}])[-−]\$?"
_TERM = regex.compile(rf"(?:{_MINUS})?(?<![\d^_])(?<![\^_][{{-])(?<!\^\{{-){_FACTOR}{_CLINGING}{{0,20}}+")
_OPERATOR = re.compile(r" ?(?:[-+−±×·*/]|\\pm|\\times|\\cdot) ?")
_NAME_BEFORE_DIGIT = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}+(?=\d)")

_MATH_LAYOUT = re.compile(r"\\[()\[\],;! ]|\\q?quad|\\text\b|[${}*]|^[ \t]*-|\b[A-Za-z](?:_\{?\w\}?)? ?=", re.MULTILINE)
_JOINING = re.compile(r"[,;]|\b(?:and|or)\b")
_ONLY_JOINING = re.compile(rf"[，、；,]? *{CONJUNCTION}?")
_MOVING_ON = re.compile(
    r"[.!?:=]|\n|\b(?:no|not|wait|actually|rather|but|instead|sorry|mean|so|thus|hence|therefore|then|which|giv\w+"
    r"|total|answer|final\w*|approx\w*|about|equivalently)\b",
    re.IGNORECASE,
)
_LONGEST_JOIN = 60  # characters between two boxes of one answer


@dataclass(frozen=True)
class Answer:
    text: str
    position: int  # where it starts in the text that was searched; of several boxes, where the last does
    rule: str = ANNOUNCED


def find_answer(text: str, kind: Kind | None = None) -> Answer | None:
    """The answer that a response gives, by the first rule that finds one.

    The `kind` of the gold decides between a letter and a value, and between an opening "No" and a later number.
    """
    text = _before_new_question(text)
    plain = folded(text)
    if marked := _in_field(text) or _in_tags(text):
        return marked
    if _BOX.search(text):
        box = boxed(text)
        return box and (_after_box(plain, box, kind) or box)
    if (announced := _announced(plain)) and not _opens_working(plain, announced):
        return announced
    if kind == "choice" and (option := _last(_WITH_ITS_TEXT, plain)) and not _picked(plain):
        return Answer(option[1], option.start(1), CHOICE)
    verdict = _YES_OR_NO.match(plain)
    if not (verdict and kind == "yes_or_no") and (found := _picked(plain) or _last_number(plain)):
        return found
    word = verdict or (_WORDS.fullmatch(plain) if len(plain.split()) == 1 or plain.istitle() else None)
    return Answer(word[1], word.start(1), WORD) if word else _announced_words(plain)


def solution_answer(solution: str) -> str | None:
    """The answer that a worked solution marks or announces. No number is picked from among several."""
    if marked := _in_tags(solution) or boxed(solution):
        return marked.text
    plain = folded(solution.rpartition("####")[2])
    if (announcement := _last(_ANNOUNCEMENT, plain)) is None:
        return None
    stated, sentence = _stated(plain, announcement.end()), _sentence(plain, announcement.end())
    is_a_part = stated and number_value(stated.text) is not None and len(_quantities(sentence.rpartition("=")[2])) > 1
    return stated.text if stated and not is_a_part else sentence.strip(" *").removesuffix(".").strip(" *")


def boxed(text: str) -> Answer | None:
    """The last box with those that are listed beside it, as in "the roots are [-2] and [6]"."""
    last = last_box(text)
    if last is None:
        return None
    contents = [last.text]
    for box, following in reversed(list(pairwise(_BOX.finditer(text)))):
        between = text[box.end() : following.start()]
        content = None if box["bare"] else until_closing_brace(between)
        if not content or not _lists(between[len(content) + 1 :]) or _is_letter(content) != _is_letter(last.text):
            break
        contents.append(content.strip())
    # An answer may be given twice, in two forms.
    distinct = {number_value(normalized(content)) or content: content for content in reversed(contents)}
    return Answer(", ".join(distinct.values()), last.position, BOX)


def last_box(text: str) -> Answer | None:
    """The content of the last box, or None if there is none or it never closes."""
    box = _last(_BOX, text)
    if box is None:
        return None
    if box["bare"]:
        return Answer(box["bare"].rstrip("."), box.start(), BOX)
    content = until_closing_brace(text[box.end() :])
    return Answer(content.strip(), box.start(), BOX) if content and content.strip() else None


def until_closing_brace(text: str) -> str | None:
    """The part of `text` inside a brace that was opened just before it, or None if that brace stays open."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[: brace.start()]
    return None


def _in_field(text: str) -> Answer | None:
    if (field := _last(_FIELD, text)) is None:
        return None
    # Models write Python's quotes too, and LaTeX whose backslashes are no valid escapes.
    quoted = re.compile(r"""(["'])(.{1,500}?)\1\s*[,}]""").match(text, field.end())
    value = quoted[2].replace("\\\\", "\\") if quoted else None
    if quoted is None or "\\u" in quoted[2]:
        with suppress(ValueError, RecursionError):
            value = _JSON.raw_decode(text, field.end())[0]
    parts = value if isinstance(value, list) else [value]
    if not parts or not all(isinstance(part, str | bool) for part in parts):
        return None
    return Answer(_within(", ".join(map(str, parts))), field.start(), FIELD)


def _in_tags(text: str) -> Answer | None:
    tagged = _last(_TAGGED, text)
    return Answer(_within(tagged[1] or tagged[2]), tagged.start(), TAGS) if tagged else None


def _within(content: str) -> str:
    """The answer in a field or between tags, which may hold a box or a sentence."""
    content, plain = content.strip(), folded(content.strip())
    is_prose = re.search(r"(?<![\\A-Za-z])(?!or|and)[A-Za-z]{2,} +\S+ +\S", content)
    inner = boxed(content) or _announced(plain) or (_stated(plain, 0) if is_prose else None)
    return inner.text if inner else content


def _after_box(text: str, box: Answer, kind: Kind | None) -> Answer | None:
    """What is announced after a box that was only a step towards it: a choice, or a formula's value."""
    later = _announced(text)
    if kind == "choice" and not _is_letter(box.text) and (later is None or later.position < box.position):
        later = _picked(text)
    if later is None or later.position < box.position:
        return None
    if _is_letter(later.text):
        return later if kind in ("choice", None) else None
    return later if _FORMULA.search(box.text) and number_value(later.text) is not None else None


def _opens_working(text: str, announced: Answer) -> bool:
    """Whether "Answer:" only heads the working, as it does where the prompt's examples begin that way."""
    label = re.match(r"[\s#*]*answer\**:[\s*]*", text, re.IGNORECASE)
    if label is None or number_value(announced.text) is None:
        return False
    first = _sentence(text, label.end())
    rest = text[label.end() + len(first) :]
    is_bare = announced.position <= label.end() + 1 and len(_quantities(first)) == 1
    if announced.position > label.end() + len(first) or is_bare or not _TERM.search(rest):
        return False
    return bool(_OPENS_WORKING.match(first) or (_CONCLUDES.search(rest) and not _CHECKS.search(rest)))


def _before_new_question(text: str) -> str:
    """A model that fails to stop goes on to pose and answer questions of its own."""
    given = [found.end() for pattern in (_BOX, _ANNOUNCEMENT, _TAGGED) if (found := pattern.search(text))]
    for heading in _NEW_QUESTION.finditer(text) if given else ():
        if heading.start() >= min(given):
            return text[: heading.start()]
        if heading["number"]:  # the response numbers its own parts
            break
    return text


def _lists(gap: str) -> bool:
    """Whether the text between two boxes lists them, rather than correcting or building on the first."""
    words = _MATH_LAYOUT.sub(" ", gap).strip()
    if _ONLY_JOINING.fullmatch(words):
        return True
    return len(words) <= _LONGEST_JOIN and bool(_JOINING.search(words)) and not _MOVING_ON.search(words)


def _is_letter(content: str) -> bool:
    return re.match(r"\s*(?:\\[a-z]+\{)?\(?[A-J](?:[)}:]|\s*\Z)", content) is not None


def _announced(text: str) -> Answer | None:
    announcement = _last(_ANNOUNCEMENT, text)
    return _stated(text, announcement.end()) if announcement else None


def _announced_words(text: str) -> Answer | None:
    announcement = _last(_ANNOUNCEMENT, text)
    words = _WORDS.fullmatch(_sentence(text, announcement.end())) if announcement else None
    return Answer(words[1], announcement.end()) if announcement and words else None


def _stated(text: str, start: int) -> Answer | None:
    """The answer in the sentence that begins at `start`."""
    if MATH_SPAN.match(text, start):
        return Answer(", ".join(_listed_math(text, start)), start)
    sentence = _sentence(text, start)
    if choice := _CHOICE.match(sentence):
        return Answer(choice[str(choice.lastgroup)], start)
    if verdict := _YES_OR_NO.match(sentence):
        return Answer(verdict[1].lower(), start)
    if name := re.fullmatch(r"([A-Z]{2,})[.*\s]*", sentence):
        return Answer(name[1], start)
    if expression := _expression(sentence):
        return Answer(expression, start)
    result = sentence.rpartition("=")[2].lstrip()
    start += len(sentence) - len(result)
    if (math := _UNDELIMITED_MATH.match(result)) and not result.startswith("\\$"):
        return Answer(math[0].rstrip(" .,*"), start)
    numbers = _quantities(result)
    if not numbers:
        return None
    if len(numbers) > 1 and re.fullmatch(rf"(?:#{_AND})+#[.*\s]*", _TERM.sub("#", result)):
        return Answer(", ".join(number.text for number in numbers), start)
    # "36 apples in 3 boxes" leads with its answer; "3 boxes of 12, so 36" works towards it.
    concluded = re.search(r"\b(?:so|thus|therefore|hence)\b.*\d", result[numbers[0].position :])
    number = numbers[-1] if concluded and numbers[0].position > 1 else numbers[0]
    return Answer(number.text, start + number.position)


def _expression(sentence: str) -> str | None:
    """A sentence that is all algebra, of which no number may pass for the whole."""
    variables = re.search(r"(?<![\\A-Za-z])[a-z](?![A-Za-z])", re.sub(r"\A[a-z] ?=", "", sentence))
    if not variables or any(_PROSE.findall(sentence)) or re.search(r"\d x \d|\$", sentence):
        return None
    return sentence.rstrip(" .*")


def _listed_math(text: str, start: int) -> list[str]:
    """The span of math at `start`, and those listed after it if the list ends the sentence."""
    contents, joined = [], re.compile(_AND)
    while span := MATH_SPAN.match(text, start):
        contents.append(re.sub(r"\A(?:\$+|\\[\[(])|\.?\s*(?:\$+|\\[\])])\Z", "", span[0]).strip())
        if not (join := joined.match(text, span.end())):
            return contents[:1] if _sentence(text, span.end()).strip(". *") else contents
        start = join.end()
    return contents[:1]


def _sentence(text: str, start: int) -> str:
    return str(_SENTENCE.findall(text[start : start + 500])[0])


def _picked(text: str) -> Answer | None:
    pick = _last(_PICK, text)
    return Answer(pick[1] or pick[2] or pick[3], pick.end() - 1, CHOICE) if pick else None


def _last_number(text: str) -> Answer | None:
    if (last := _last(_TERM, text)) is None:
        return None
    boundary = _last(_SENTENCE_END, text[: last.start()])
    number = _quantities(text, boundary.end() if boundary else 0)[-1]
    # In passing, "$4 million" and "$4k" mostly answer a question that counts in those units.
    return Answer(
        re.sub(r"(?<=\d)(?: [a-z]+illion| thousand|k| ?[万萬亿億])\Z", "", number.text), number.position, LAST_NUMBER
    )


def _quantities(text: str, start: int = 0) -> list[Answer]:
    """The numbers from `start` on. One that ends a name, as in mp3, counts only if there is no other, as with Rs50.

    Terms such as 3 + 2√5 or 2x - 1, which arithmetic cannot bring to one plain number, are one quantity.
    """
    terms = list(_TERM.finditer(text, start))
    in_names = {name.end() for name in _NAME_BEFORE_DIGIT.finditer(text, start)}
    spans: list[tuple[int, int, bool]] = []
    for term in [term for term in terms if term.start() not in in_names] or terms:
        symbolic = re.search(r"[√∛∜π]|sqrt|pi|\d[a-fi-z]\Z(?<!m)", term[0]) is not None
        if spans and (symbolic or spans[-1][2]) and _OPERATOR.fullmatch(text, spans[-1][1], term.start()):
            spans[-1] = (spans[-1][0], term.end(), True)
        else:
            spans.append((term.start(), term.end(), symbolic))
    return [Answer(text[first:end], first) for first, end, _ in spans]


def _last(pattern: re.Pattern[str] | regex.Pattern[str], text: str) -> re.Match[str] | regex.Match[str] | None:
    return max(pattern.finditer(text), key=lambda found: found.start(), default=None)
