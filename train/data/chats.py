"""Read chats and servers' replies, in OpenAI's or ShareGPT's layout."""

from typing import Any

from train.data.cells import Unusable, filled, listed, plain, structure
from train.data.layouts import CHATS, USUAL
from train.store.files import Row

EARLIER_TURNS, TOOL_CALLS, NEEDS_PICTURE = "has earlier turns", "calls a tool", "needs a picture"

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_THOUGHTS = ("thinking", "reasoning")


def open_chats(cells: Row) -> Row:
    """The cells, with `NAME.user` and `NAME.assistant` in place of each chat."""
    for name, value in list(cells.items()):
        turns = structure(value) if name in CHATS else value
        if isinstance(turns, list) and turns and all(map(_role, turns)):
            del cells[name]
            cells |= {f"{name}.{role}": turn for role, turn in _exchange(turns).items()}
    return cells


def spoken(content: Any) -> Any:
    """The text of a message, or of its typed parts. Anything else is unchanged."""
    if isinstance(content, dict):
        if filled(content.get("tool_calls") or content.get("function_call")):
            return Unusable(TOOL_CALLS, is_fault=False)
        for key in ("message", "content", "value", "text", "stem"):
            if key in content:
                return spoken(content[key])
        return None if _role(content) else content
    if not _is_parts(content):
        return content
    said = [part for part in content if part["type"] not in _THOUGHTS]
    for kind in (str(part["type"]) for part in said if not isinstance(part.get("text"), str)):
        if "tool" in kind or "function" in kind:
            return Unusable(TOOL_CALLS, is_fault=False)
        reason = NEEDS_PICTURE if "image" in kind else "unreadable cell"
        return Unusable(reason, f"a message has a part of type {kind}, and only text can be read")
    return "\n".join(part["text"] for part in said)


def thought(message: Any) -> Any:
    """The reasoning that a message keeps apart from its text, if any."""
    if isinstance(message, dict):
        apart = [message[key] for key in USUAL["reasoning"] if filled(message.get(key))]
        return apart[0] if apart else thought(message.get("message") or message.get("content"))
    parts = [part for part in message if part["type"] in _THOUGHTS] if _is_parts(message) else []
    return "\n".join(str(spoken(part.get(part["type"]) or part.get("text") or "")) for part in parts)


def generations(value: Any) -> list[Any]:
    """Each of the responses in a cell."""
    if isinstance(value, dict) and (inner := value.get("body") or value.get("choices")):
        return generations(inner)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # lm-evaluation-harness keeps a list for each request
    return [value] if _is_parts(value) else listed(value)


def _exchange(turns: list[Row]) -> Row:
    """The question and its reply. A row of more turns would teach a reply to something that the model never sees."""
    turns = [turn for turn in turns if _role(turn) != "system"]
    roles = [str(_role(turn)) for turn in turns]
    asks = roles[:1] == ["user"]
    replies = turns[asks:]
    if set(roles) - {"user", "assistant"} or any(filled(turn.get("tool_calls")) for turn in replies):
        replies = [Unusable(TOOL_CALLS, is_fault=False)]  # type: ignore[list-item]
    if "user" in roles[1:] or len(replies) > 1:
        return dict.fromkeys({"user", "assistant"} & set(roles), Unusable(EARLIER_TURNS, is_fault=False))
    return ({"user": turns[0]} if asks else {}) | ({"assistant": replies[0]} if replies else {})


def _role(turn: Any) -> str | None:
    role = turn.get("role") or turn.get("from") if isinstance(turn, dict) else None
    return _ROLES.get(plain(role), plain(role)) if isinstance(role, str) else None


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(p, dict) and "type" in p for p in content)
