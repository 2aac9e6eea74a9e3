"""Quote what Hydra's override grammar would refuse, such as a file name with `=`, brackets or an accent."""

import re

_OVERRIDE = re.compile(r"([~+]{0,2}[\w$][\w$./@-]*=)(.*)", re.DOTALL)
# `wandb agent` writes --KEY=VALUE. These are Hydra's own flags.
_DASHED = re.compile(r"^--(?!(?:cfg|package|info|config-\w+|experimental-rerun)=)(?=[+\w][\w./@]*=)")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_UNQUOTED = re.compile(r"(?:\$\{[^}]+\}|\\[\\()\[\]{}:=, \t]|[A-Za-z0-9_/\\+.$%*@?|: \t-])*+")
# A quote opens a string only where a value starts, so that an apostrophe in a name is just a character.
_TOKEN = re.compile(rf"(?:\A|(?<=[,(\[{{:=]))\s*(?:{_QUOTED})(?=\s*(?:[,)\]}}]|\Z))|\$\{{[^}}]+\}}|\\.|.", re.DOTALL)
_FUNCTION = re.compile(
    r"(choice|range|interval|glob|sort|shuffle|tag|int|float|str|bool|json_str|extend_list)\s*\((.*)\)", re.DOTALL
)


def quote_overrides(arguments: list[str]) -> list[str]:
    """The command line, with quotes around each value that needs them. Whatever Hydra accepts keeps its meaning.

    >>> quote_overrides(["-m", "traces=lr=0.1/a.csv,b.csv", "data.test=[é.csv,gsm8k]"])
    ['-m', "traces='lr=0.1/a.csv',b.csv", "data.test=['é.csv',gsm8k]"]
    """
    matches = [(argument, _OVERRIDE.fullmatch(_DASHED.sub("", argument))) for argument in arguments]
    return [match[1] + _elements(match[2]) if match else argument for argument, match in matches]


def _elements(values: str) -> str:
    return ",".join(map(_element, _split(values)))


def _element(written: str) -> str:
    value = written.strip(" \t")
    if _UNQUOTED.fullmatch(written) or re.fullmatch(_QUOTED, value, re.DOTALL):
        return written
    if call := _FUNCTION.fullmatch(value):
        return f"choice({_elements(call[2])})" if call[1] == "choice" else written
    if value[0] + value[-1] == "[]":
        return f"[{_elements(value[1:-1])}]"
    if value[0] + value[-1] == "{}":
        pairs = [pair.partition(":") for pair in _split(value[1:-1])]
        return "{" + ",".join(key + colon + _element(item) for key, colon, item in pairs) + "}"
    # Inside quotes, a backslash is doubled only where it comes before a quote.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + (found[2] and "\\'"), value) + "'"


def _split(values: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(values):
        depth = max(0, depth + (token in ("(", "[", "{")) - (token in (")", "]", "}")))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts
