"""Cut reasoning into steps: sentences and lines, with math and code kept whole."""

import re
from itertools import pairwise

import regex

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

_CODE_BLOCK = re.compile(r"(?P<fence>`{3,9}+|~{3,9}+)[\w+#. \r-]{0,30}+\n(?:(?!(?P=fence)).)*+(?P=fence)(?!\w)", re.S)
# Abbreviations of other languages, whose full stops end no sentence.
_ABBREVIATION = re.compile(
    r"(?<![\w.])(?:z\. ?[BT]|[dD]\. ?h|Z\. ?B|u\. ?[aU]|v\. ?a|i\. ?d\. ?R|bzw|bspw|ggf|vgl|evtl|inkl|Nr|ca(?=\. \d)"
    r"|p\. ?e[jx]|c\.-à-d|aprox|Sra|Mme|[тТ]\. ?[екнч]|напр)\."
)

_BREAK = regex.compile(
    r"""(?P<line>\n(?:\s*\n)?)
      | (?<![.!?])(?P<stop>[.!?]++)["')\]*_\p{Pi}\p{Pf}]{0,4}+(?=[^\S\n]++\S)
      # Scripts that are written without spaces need none after a stop. A lone letter before it labels an option.
      | (?<![.!?]|(?<!\p{Cased})[A-Z])(?P<stop>[.!?]++)(?=\p{Ideographic})
      | (?!．(?<=\d.)\d|．(?<=(?:(?<!\p{Cased})[A-Z]|(?:\A|\n)\d{1,3}).))
        [\p{Sentence_Terminal}--\p{ASCII}]++["'*\p{Pe}\p{Pf}\p{M}]{0,4}+(?![^\S\n]*+\n)
    """,
    regex.VERBOSE | regex.VERSION1,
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
    masked = _ABBREVIATION.sub(_hide, MATH_SPAN.sub(_mask, _CODE_BLOCK.sub(_hide, text)))
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    cuts = [found.end() for found in _BREAK.finditer(masked) if first < found.end() < last and _ends_step(found)]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)]) if start < end]


def _hide(span: re.Match[str]) -> str:
    return "§" * len(span[0])


def _mask(span: re.Match[str]) -> str:
    """Hide a span's punctuation and newlines, except a full stop that closes the sentence from inside."""
    ends_sentence = _MATH_ENDS_SENTENCE.search(span[0][-_LOOK_BACK:])
    return "§" * (len(span[0]) - 1) + ("." if ends_sentence else "§")


def _ends_step(found: regex.Match[str]) -> bool:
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
