"""The responses in a row: one or several, with their reasoning inside them or apart."""

from typing import Any

from train.data.cells import filled, structure, text
from train.data.chats import generations, spoken, thought
from train.data.layout import Layout
from train.data.tables import check_not_an_error
from train.store.files import Row
from tts.text.markers import find_markers
from tts.text.responses import join_response

# A column -> the values that say that the response was cut off.
_CUT_OFF = {
    **dict.fromkeys(("finished", "is_reasoning_complete"), ("false", "0")),
    **dict.fromkeys(("finish_reason", "finish_reasons", "stop_reason"), ("length", "max_tokens")),
}


def status_columns(columns: dict[str, list[Any]]) -> list[str]:
    """Those that say whether a response is finished."""
    return [name for name in _CUT_OFF if columns.get(name)]


def responses_of(row: Row, layout: Layout) -> list[Row]:
    """`response` and `finished`, for each generation."""
    names = [*layout["response"], *layout["reasoning"], *layout["finished"]]
    cells = {name: generations(structure(row.get(name)) if name.endswith("s") else row.get(name)) for name in names}
    count = max(len(cells[name]) for name in layout["response"])
    for name, values in cells.items():
        if count and len(values) not in (0, 1, count):
            raise ValueError(f"it has {count} responses, but {len(values)} entries in column {name}")
    each = [{name: values[i % len(values)] if values else None for name, values in cells.items()} for i in range(count)]
    return [_response(generation, layout) for generation in each]


def _response(cells: Row, layout: Layout) -> Row:
    message = cells[layout["response"][0]]
    response = "\n".join(text(spoken(cells[name]), name) for name in layout["response"])
    check_not_an_error(response, "response")
    reasoning = "\n".join(text(cells[name], name) for name in layout["reasoning"])
    reasoning = reasoning if filled(reasoning) else text(thought(message), layout["response"][0])
    apart = reasoning.strip() and not find_markers(response) and reasoning.strip() not in response
    status = cells | message if isinstance(message, dict) else cells
    return {
        "response": join_response(reasoning, response) if apart else response,
        "finished": not any(str(status.get(name)).strip().lower() in cut for name, cut in _CUT_OFF.items()),
    }
