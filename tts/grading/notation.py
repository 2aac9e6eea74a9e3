"""One spelling for answers that people and models write in many ways."""

import re
import unicodedata

import regex

from tts.text.numbers import NUMBER, number_value

CONJUNCTION = r"(?:(?<![A-Za-z])(?:and|or|und|oder|et|ou)(?![A-Za-z])|或者|以及|[和或与與及と]|\b(?:и|или)\b)"
VULGAR_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
SUPERSCRIPTS, SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "₀₁₂₃₄₅₆₇₈₉"

_FOLDED = regex.compile(r"[[\d！-～٫٬\p{Sentence_Terminal}]--[\p{ASCII}，]]", regex.VERSION1)
_DECIMAL_COMMA = re.compile(r"(?<=\d)\{,\}(?!\d{3}(?!\d))|(?<=\b0)\{,\}")
_COMMANDS = {"π": "pi", "∞": "infty", "×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm", "≤": "le"}
_COMMANDS |= {"≥": "ge", "≠": "ne", "∪": "cup", "∩": "cap", "∈": "in", "∅": "emptyset", "θ": "theta"}
_SYMBOLS = str.maketrans({symbol: f"\\{name} " for symbol, name in _COMMANDS.items()} | {"−": "-", "⁄": "/"})
_MARKS = {"٫": ".", "٬": ",", "．": "."}
_ROOTS = {"√": "", "sqrt": "", "∛": "[3]", "∜": "[4]"}
_ROOT = re.compile(r"([√∛∜]|(?<![\\A-Za-z])sqrt) ?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|\\pi|[A-Za-z]))?")
_DECORATION = re.compile(
    r"\\?[$%]|[€£¥₹]|(?:°|\^\{?\\circ\}?|\\degree)(?: ?[CF]\b)?|\\(?:left|right)(?![a-z])|\\displaystyle"
    r"|(?<=\d),\\,(?=\d{3}(?!\d))|\\!\s*"
    r"|\A\*\*|\*\*\Z|(?<!\\)\\[()]"
)
_SPACE = re.compile(r"(?:(?<!\\)\\[,;: ]|\\q?quad|[~\s])++")
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")
_BOLD = re.compile(r"\\(?:mathbf|textbf)\s*\{([^{}A-Za-z]*)\}")
# Only the suffix that fits the digit, and only before a word or the end: in 2^{st} or 2nd+1 the letters are variables.
_ORDINAL = re.compile(
    "|".join(
        rf"(?<={digit})(?:-?{suffix}|(?:\^|\\textsuperscript)(?:{styled}|\{{(?:{styled}|(?:\\rm )?{suffix})\}}))"
        r"(?=\Z| ?\\text| [A-Za-z]{2})"
        for digit, suffix in (("1", "st"), ("2", "nd"), ("3", "rd"), (r"\d", "th"))
        for styled in [rf"\\(?:text|textrm|mathrm)\{{{suffix}\}}"]
    )
)

_EXPONENT = r"(?:\^\{?-?\d\}?)?"
_WORD = rf"[A-Za-zμΩ]+\.?{_EXPONENT}"
# A single letter is a variable, unless it is a usual unit or is set as text.
_UNIT = re.compile(
    rf"""(?P<quantity>.*?[\d}})]|.*?\\pi)(?:
          (?:[ /]?(?:\\cdot[ ])?\\(?:text|mathrm|mbox)[ ]?\{{[^{{}}]*(?:\{{-?\d\}}[^{{}}]*)*\}}{_EXPONENT})+
        | (?:[ ]|(?=.[a-z]{{3}}))[(\[](?![a-z][)\]](?<![mgs].)){_WORD}(?:[ /-]{_WORD}){{0,3}}[)\]]
        | [ ](?:[A-Za-z]{{2,}}\.?|[mgshlLNJVWK](?![ ])){_EXPONENT}(?:[ /]{_WORD}){{0,3}}
        | (?:[kcm]m|[km]g|m[lL]|ft|lbs?|oz|hrs?|min|mph|st|nd|rd|th){_EXPONENT}(?:/[a-z]+)?
    )""",
    re.VERBOSE,
)
_ONE_LETTER_UNIT = re.compile(rf"(?P<quantity>-?{NUMBER})[mgh]")
# Greek letters are variables, and a letter that has a numeric value may be part of the number.
_FOREIGN_UNIT = regex.compile(
    rf"(?P<quantity>-?(?>{NUMBER})) ?(?=[A-Za-z]*[^\p{{ASCII}}])(?:千(?=\p{{Lo}}))?"
    r"(?:(?![\p{Greek}\P{Numeric_Type=None}])[\p{L}\p{M}/ ])+"
)
_NOT_A_UNIT = re.compile(
    r"\b(?:pi|[ei](?![.\w])|or|half|to|sqrt|root|squared|cubed|factorial|hundred|thousand|(?:[mb]|tr)illion\w*|dozen"
    r"|[ap]\.?m|xy|ab|sin|cos|tan|ln|log)\b",
    re.IGNORECASE,
)
_NAMED_NUMBER = re.compile(r"(?:(?P<name>[^\W\d_]{3,}|No\.) #?|第 ?)(?P<number>\d+)(?:(?<=\d)[^\x00-\x7f\d]{1,3})?")
_CHANGES_A_NUMBER = re.compile(
    r"negative|minus|not|over|under|above|below|beyond|after|before|twice|double|triple|half|root|sqrt|cbrt|log|exp|mod"
    r"|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|jan\w*|feb\w*|march|april|may|june|july|aug\w*|sep\w*|oct\w*|nov\w*|dec\w*",
    re.IGNORECASE,
)


def folded(text: str) -> str:
    """`text` at the same length, with ASCII for digits and full-width signs, and a newline for other sentence ends."""
    return text if text.isascii() else _FOLDED.sub(lambda found: _ascii(found[0]), text)


def normalized(answer: str) -> str:
    """`answer` in LaTeX, without currency, percent and degree signs, ordinal suffixes, sizing or a full stop."""
    text = re.sub("[，、]", ", ", folded(answer))
    text = re.sub(f"[{VULGAR_FRACTIONS}]", _fraction, text)
    text = re.sub(f"[{SUPERSCRIPTS}]+", lambda found: f"^{{{_plain(found[0])}}}", text)
    text = re.sub(f"[{SUBSCRIPTS}]+", lambda found: f"_{{{_plain(found[0])}}}", text)
    text = re.sub(r"(?<![\\A-Za-z])pi\b", r"\\pi", _plain(text).translate(_SYMBOLS))
    text = _DECIMAL_COMMA.sub(".", text).replace("{,}", ",")
    text = _ROOT.sub(_root, _BOLD.sub(r"\1", text))
    # Also works around math-verify, which cannot parse `50\%` under the ANTLR version that Hydra pins.
    return _ORDINAL.sub("", _SPACE.sub(" ", _DECORATION.sub("", text)).strip().removesuffix(".").strip())


def as_words(answer: str) -> str:
    """A normalized answer with its `\\text` commands unwrapped."""
    return " ".join(_TEXT.sub(r" \1", answer).split())


def without_unit(answer: str) -> str:
    """A normalized answer without the unit that ends it. Words that change the value, such as "million", stay."""
    if number_value(as_words(answer)) is not None:
        return as_words(answer)
    if foreign := _FOREIGN_UNIT.fullmatch(as_words(answer)):
        return foreign["quantity"]
    for text in (answer, as_words(answer)):
        found = _UNIT.fullmatch(text) or _ONE_LETTER_UNIT.fullmatch(text)
        if found and _is_whole(found["quantity"]) and not _NOT_A_UNIT.search(text[found.end("quantity") :]):
            return found["quantity"]
    scaled = re.match(rf"-?{NUMBER}(?<=[a-z])(?=(?: [A-Za-z]+)*\Z)", as_words(answer))
    return scaled[0] if scaled else answer


def named_number(answer: str) -> str | None:
    """The 12 of "Grade 12". A word that changes the value, such as "negative", is no name."""
    found = _NAMED_NUMBER.fullmatch(answer)
    return found["number"] if found and not _CHANGES_A_NUMBER.fullmatch(found["name"] or "") else None


def _ascii(sign: str) -> str:
    if sign.isdecimal():
        return str(int(sign))
    return _MARKS.get(sign) or (_plain(sign) if "！" < sign <= "～" and sign != "？" else "\n")


def _fraction(found: re.Match[str]) -> str:
    above, below = _plain(found[0]).split("⁄")
    return f"\\frac{{{above}}}{{{below}}}"


def _is_whole(quantity: str) -> bool:
    return quantity.count("{") == quantity.count("}")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _root(found: re.Match[str]) -> str:
    inside = found[2] or found[3] or found[4]
    return f"\\sqrt{_ROOTS[found[1]]}" + (f"{{{inside}}}" if inside else "")
