"""Thinking markers: the text that opens and closes the reasoning, and how to recognise a family's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Markers:
    """A family writes `opening`, its reasoning, `closing`, its answer and `ending`."""

    open: str
    close: str
    after_open: str = ""
    before_close: str = ""
    after_close: str = ""  # up to the answer's first word
    ending: str = ""

    def find_open(self, text: str) -> int:
        """Where `text` opens a block, or -1. A tag that is a plain word must start the text and run into the next."""
        if self != BARE_HARMONY:
            return text.find(self.open)
        return 0 if re.match(r"analysis[^\sa-z.,:;'’_-]", text) else -1

    @property
    def opening(self) -> str:
        """The opening tag with the layout that follows it."""
        return self.open + self.after_open

    @property
    def closing(self) -> str:
        """All the text between the reasoning and the answer."""
        return self.before_close + self.close + self.after_close


GivenMarkers = Markers | Sequence[str] | None  # a sequence is (opening, closing); None is "find them"

FINAL_CHANNEL = re.compile(r"<\|channel\|>final ?(?:<\|constrain\|>)? ?\w{0,20}<\|message\|>")
THINK = Markers("<think>", "</think>", "\n", "\n", "\n\n")
HARMONY = Markers(
    "<|channel|>analysis<|message|>", "<|end|>", after_close="<|start|>assistant<|channel|>final<|message|>"
)
BARE_HARMONY = Markers("analysis", "assistantfinal")  # decoded without its special tokens
FAMILIES = (
    HARMONY,  # gpt-oss
    BARE_HARMONY,
    Markers("<|im_start|>think", "<|im_start|>answer", "\n", "\n", "\n"),  # s1
    Markers("<|channel>thought", "<channel|>", "\n", "\n"),  # Gemma 4
    Markers("[THINK]", "[/THINK]"),  # Magistral
    Markers("<seed:think>", "</seed:think>"),  # Seed-OSS
    Markers(  # OpenThoughts, Sky-T1, Bespoke-Stratos
        "<|begin_of_thought|>", "<|end_of_thought|>", "\n\n", "\n\n", "\n\n<|begin_of_solution|>\n\n",
        ending="\n\n<|end_of_solution|>",
    ),
    Markers("<|START_THINKING|>", "<|END_THINKING|>", after_close="<|START_RESPONSE|>", ending="<|END_RESPONSE|>"),
    THINK,
)  # fmt: skip

# Any other family is known by the shape of its tags.
_NAME = r"((?:\w{1,20}:)?(?i:think|thinking|thoughts?|reasoning)(?::\w{1,20})?)"
_SHAPES = [
    ("<{}>", "</{}>"),
    ("◁{}▷", "◁/{}▷"),
    ("[{}]", "[/{}]"),
    ("<|begin_of_{}|>", "<|end_of_{}|>"),
    ("<|{}_start|>", "<|{}_end|>"),
    ("<|start_{}|>", "<|end_{}|>"),
]
_TAGS = [[re.compile(_NAME.join(map(re.escape, tag.split("{}")))) for tag in shape] for shape in _SHAPES]

_END_TOKEN = re.compile(
    r"<[|｜]?(?:im_end|end|endoftext|end_of_text|end▁of▁sentence|end_of_turn|END_OF_TURN_TOKEN|eot_id|eot|return|turn"
    r"|(?:seed:)?(?:eos|pad)|/s)[|｜]?>\Z"
)
_LONGEST_END_TOKEN = 40


def as_markers(given: GivenMarkers) -> Markers | None:
    """A known family's layout for its tags; for other tags, the whitespace that they were given with."""
    if given is None or isinstance(given, Markers):
        return given
    if isinstance(given, str) or len(given) != 2 or len({tag.strip() for tag in given} - {""}) != 2:
        raise ValueError(f"markers are two different texts that open and close the reasoning; got {given!r}")
    start, end = (tag.strip() for tag in given)
    before_close, _, after_close = given[1].partition(end)
    known = (family for family in FAMILIES if (family.open, family.close) == (start, end))
    return next(known, Markers(start, end, given[0].partition(start)[2], before_close, after_close))


def find_markers(text: str, preferred: Markers | None = None) -> Markers | None:
    """The markers that a response or a template uses: those that it starts with, or else shows first."""
    candidates = [*filter(None, [preferred]), *FAMILIES]
    for (start, end), (start_pattern, end_pattern) in zip(_SHAPES, _TAGS, strict=True):
        # A lone opening tag is prose unless the text starts with it; "[Reasoning]" is a heading even there.
        leading = None if start.startswith("[") else start_pattern.match(text.lstrip())
        if tag := leading or end_pattern.search(text):
            candidates.append(Markers(start.format(tag[1]), end.format(tag[1]), "\n", "\n", "\n\n"))
    shown = [(place, markers) for markers in candidates if (place := _first_place(markers, text)) is not None]
    return min(shown, key=lambda found: found[0])[1] if shown else None


def without_end_tokens(text: str, own: Sequence[str] = ()) -> str:
    """`text` without the end and padding tokens that trail it, of any well-known family or among `own`."""
    end = cursor = len(text)
    while True:
        while cursor and text[cursor - 1].isspace():
            cursor -= 1
        known = _END_TOKEN.search(text, max(0, cursor - _LONGEST_END_TOKEN), cursor)
        token = known[0] if known else next((token for token in own if text.endswith(token, 0, cursor)), "")
        if not token:
            return text[:end]
        end = cursor = cursor - len(token)


def _first_place(markers: Markers, text: str) -> int | None:
    # Other families end a turn with gpt-oss's closing tag.
    places = (markers.find_open(text), text.find("<|channel|>final" if markers == HARMONY else markers.close))
    return min((place for place in places if place >= 0), default=None)
