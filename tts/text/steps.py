"""Cut reasoning into steps: sentences and lines, with math kept whole."""

import re
from itertools import pairwise

# Each span gives up at the next opener of its kind, so unclosed openers cost linear time.
MATH_SPAN = re.compile(
    r"""(?<!\\)(?:
        \\\[ (?:(?!(?<!\\)\\[\[\]]).){0,4000}+ \\\]
      | \\\( (?:(?!\\[()]|\n\n).){0,2000}+ \\\)
      | \$\$ (?:(?!\$\$|\n\n[A-Z][a-z]).){1,4000}+ \$\$
      | \\begin\{(?P<env>\w{1,20}\*?)\} (?:(?!\\(?:begin|end)\{(?P=env)\}).){0,4000}+ \\end\{(?P=env)\}
      # Prices are not math: a span hugs its dollar signs and holds no sentence break.
      | \$(?![\s$]) (?:(?![.?]\s+[A-Z])(?:\\.|[^$\n\\])){1,1000}+ (?<!\s)\$(?!\d)
    )""",
    re.VERBOSE | re.DOTALL,
)
_MATH_ENDS_SENTENCE = re.compile(r"(?<!\.)(?<!\\right)\.\s*(?:\$+|\\[\])])\Z")

_BREAK = re.compile(
    r"""(?P<line>\n(?:\s*\n)?)
      | (?<![.!?])(?P<stop>[.!?]++)["'”’)\]*_]{0,4}+(?=[^\S\n]++\S)
      | [。！？]++["'”’」』）]{0,4}+(?![^\S\n]*+\n)
    """,
    re.VERBOSE,
)
_NEVER_LAST = re.compile(
    r"(?<![\w.])(?:[Ee]\.g|[Ii]\.e|Mrs?|Ms|Dr|Prof|St|Mt|vs|cf|[Aa]pprox|Fig|Eqn?|resp|w\.r\.t|s\.t)\Z"
)
_SOMETIMES_LAST = re.compile(
    r"(?<![A-Za-z.])(?:etc|[ap]\.m|[AP]\.M|U\.S|ft|in|sq|oz|lbs?|hrs?|min|sec|No|Jr|Sr|Inc|Co)\Z"
)
_LIST_MARKER = re.compile(r"(?:\A|\n)[ \t#*>_-]*(?:(?:Step|Case|Part) )?(?:\d{1,3}|[a-zA-Z])\Z")
_FACTORIAL_OPERAND = re.compile(r"(?:[\d)}]|(?<![\w'’])[A-Za-z])\Z")
_LOOK_BACK = 40


def split_steps(text: str) -> list[str]:
    """Split `text` into steps that rejoin to exactly `text`.

    Newlines stay with the step before them and spaces with the step after, as tokenizers group them.
    """
    masked = MATH_SPAN.sub(_mask, text)
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    cuts = [found.end() for found in _BREAK.finditer(masked) if first < found.end() < last and _ends_step(found)]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)]) if start < end]


def _mask(span: re.Match[str]) -> str:
    """Hide a span's punctuation and newlines, except a full stop that closes the sentence from inside."""
    ends_sentence = _MATH_ENDS_SENTENCE.search(span[0][-_LOOK_BACK:])
    return "§" * (len(span[0]) - 1) + ("." if ends_sentence else "§")


def _ends_step(found: re.Match[str]) -> bool:
    stop = found["stop"]
    if not stop:
        return True
    before = found.string[max(0, found.start() - _LOOK_BACK) : found.start()]
    if stop.endswith(".."):
        return False
    if set(stop) == {"!"}:
        return not _FACTORIAL_OPERAND.search(before)
    if stop != ".":
        return True
    if _SOMETIMES_LAST.search(before):
        return found.string[found.end() : found.end() + _LOOK_BACK].lstrip()[:1].isupper()
    return not (_NEVER_LAST.search(before) or _LIST_MARKER.search(before))
