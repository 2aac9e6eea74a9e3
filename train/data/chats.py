"""Find the last exchange of a chat, in OpenAI's or ShareGPT's layout."""

from collections import Counter
from typing import Any

from train.data.cells import Unreadable, filled, listed, structure
from train.data.names import CHAT_PARTS, CHATS, USUAL, plain
from train.store.files import Row

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_THOUGHTS = ("thinking", "reasoning")


def with_chats_opened(cells: Row) -> Row:
    """Adds `messages.user`, `.assistant` and `.reasoning`, and `.system` and `.earlier_turns` to show what is left."""
    opened = dict(cells)
    for name in dict.fromkeys([*CHATS, *(name for name, value in cells.items() if isinstance(value, list))]):
        turns = structure(cells.get(name))
        if isinstance(turns, list) and turns and all(map(_role, turns)):
            del opened[name]
            opened |= {f"{name}.{part}": value for part, value in _last_exchange(turns).items() if value is not None}
    return opened


def fill_from_chats(rows: list[Row]) -> dict[str, int]:
    """Where some rows are chats and others are not, give all the same columns. Counts the cells filled in each."""
    counts: Counter[str] = Counter()
    is_chat = [row.get("question") is None for row in rows]  # in Parquet, every row has every column
    for field, part in CHAT_PARTS.items():
        names = [field, *(f"{chat}.{part}" for chat in CHATS[:3]), *(USUAL[field][1:] if field == "reasoning" else [])]
        first, *others = [name for name in names if any(filled(row.get(name)) for row in rows)] or [field]
        for row, chat in zip(rows, is_chat, strict=True):
            values = [row[name] for name in others if filled(row.get(name))]
            if values and (first not in row or (chat and row[first] is None)):
                row[first] = values[0]
                counts[first] += 1
    return counts


def spoken(content: Any) -> Any:
    """The text of a message, or of its typed parts. Anything else is unchanged."""
    if isinstance(content, dict):
        for key in ("message", "content", "value", "text", "stem"):
            if key in content:
                return spoken(content[key])
        return None if _role(content) else content
    if not _is_parts(content):
        return content
    said = [part for part in content if part["type"] not in _THOUGHTS]
    for part in said:
        if not isinstance(part.get("text"), str):
            return Unreadable(f"a message has a part of type {part['type']}, and only text can be read")
    return "\n".join(part["text"] for part in said)


def thought(message: Any) -> Any:
    """The reasoning that a message keeps apart from its text, if any."""
    if isinstance(message, dict):
        apart = [message[key] for key in USUAL["reasoning"] if filled(message.get(key))]
        return apart[0] if apart else thought(message.get("message") or message.get("content"))
    if not _is_parts(message):
        return None
    parts = [part for part in message if part["type"] in _THOUGHTS]
    return "\n".join(str(spoken(part.get(part["type"]) or part.get("text") or "")) for part in parts)


def generations(value: Any) -> list[Any]:
    """Each of the responses in a cell."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # lm-evaluation-harness keeps a list for each request
    return [value] if _is_parts(value) else listed(value)


def _last_exchange(turns: list[Row]) -> Row:
    roles = [_role(turn) for turn in turns]
    asked = max((index for index, role in enumerate(roles) if role == "user"), default=0)
    # An assistant's turn before the last question is an exemplar, not the response.
    last = dict(zip(roles[asked:], turns[asked:], strict=True))
    parts: Row = {role: spoken(last[role]) for role in ("user", "assistant") if role in last}
    parts |= {"reasoning": thought(last.get("assistant")), "system": "system" in roles or None}
    return parts | {"earlier_turns": any(role != "system" for role in roles[:asked]) or None}


def _role(turn: Any) -> str | None:
    role = turn.get("role") or turn.get("from") if isinstance(turn, dict) else None
    return _ROLES.get(plain(role), plain(role)) if isinstance(role, str) else None


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(p, dict) and "type" in p for p in content)
