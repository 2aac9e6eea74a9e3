"""Save the training rows as a `datasets` folder, in TRL's conversational form."""

import logging
from pathlib import Path

from jinja2 import TemplateError

from train.errors import RunError
from train.export.cards import messages_for, rows_card
from train.pipeline.run import Run
from train.rows import TrainingRow, typed
from train.store.files import ROWS, Row, digest, read_jsonl, write_text
from train.store.origin import Origin
from train.store.stage import Stage
from tts import ChatFormat

VERSION = 2
# Where a template may look for the reasoning of an assistant's turn. None is inside its content.
_REASONING_KEYS = (None, "reasoning_content", "thinking")

log = logging.getLogger(__name__)


def export_rows(run: Run, origin: Origin) -> Stage:
    """The rows that `origin` names, each with its problem's gold and other columns, as `dataset/`."""
    own = {problem.question: problem.columns | {"gold": problem.gold} for problem in run.problems.train}

    def work(folder: Path) -> Row:
        from datasets import Dataset, DatasetDict

        trained = typed(TrainingRow, read_jsonl(run.settings.out / str(origin.dataset) / ROWS))
        rows, altered = conversations(run.policy.chat, trained)
        rows = [own[row["question"]] | row for row in rows]
        names = dict.fromkeys(name for row in rows for name in row)
        table = Dataset.from_dict({name: [row.get(name) for row in rows] for name in names}, on_mixed_types="use_json")
        DatasetDict(train=table).save_to_disk(folder / "dataset")
        write_text(folder / "dataset" / "README.md", rows_card(run, origin, altered))
        return {"rows": len(rows), "altered": altered}

    stage = run.stage("rows", {"version": VERSION, "dataset": origin.dataset, "columns": digest(own)}, work)
    if altered := stage.summary["altered"]:
        log.warning(
            "the model's chat template alters %d of the %d exported responses, and may delete their reasoning; "
            "to train as we did, use the columns prompt_text and completion_text",
            *(altered, stage.summary["rows"]),
        )
    return stage


def conversations(chat: ChatFormat, rows: list[TrainingRow]) -> tuple[list[Row], int]:
    """The rows in the form that the template renders best, and how many of them it still renders otherwise."""
    prompts = [_prompt(chat, row) for row in rows]
    texts = [chat.decode(row.input_ids[row.prompt_tokens : -1]) for row in rows]
    forms = [[_turn(chat, text, key) for text in texts] for key in _REASONING_KEYS]
    altered = [sum(_alters(chat, *each) for each in zip(prompts, turns, texts, strict=True)) for turns in forms]
    turns = forms[altered.index(min(altered))]
    shared = {"chat_template_kwargs": dict(chat.template_kwargs)} if chat.template_kwargs else {}
    return [
        {"prompt": prompt, "completion": [turn], **shared}
        | {"prompt_text": chat.render(prompt[-1:]), "completion_text": text + chat.decode(row.input_ids[-1:])}
        | {"question": row.question, "response": row.response, "original": row.original}
        for row, prompt, turn, text in zip(rows, prompts, turns, texts, strict=True)
    ], min(altered)


def _prompt(chat: ChatFormat, row: TrainingRow) -> list[Row]:
    """What a method added after the question is stored only in the ids."""
    ids = row.input_ids[: row.prompt_tokens]
    trained, plain = chat.decode(ids), chat.decode(chat.encode(chat.prompt(row.question)))
    tail = len(chat.prompt(row.question, "MARKER").rpartition("MARKER")[2])
    messages = messages_for(chat, row.question, trained[len(plain) - tail : len(trained) - tail])
    if chat.encode(chat.render(messages[-1:])) != ids:
        raise RunError(f"export_rows: no message gives the prompt that was trained for: {row.question[:80]}")
    return messages


def _turn(chat: ChatFormat, text: str, key: str | None) -> Row:
    whole = chat.with_opening_tag(text)
    if key is None:
        return {"role": "assistant", "content": whole}
    return {"role": "assistant", key: chat.split(whole).reasoning, "content": chat.visible(text)}


def _alters(chat: ChatFormat, prompt: list[Row], turn: Row, text: str) -> bool:
    try:
        rendered = chat.render([prompt[-1], turn], generation_prompt=False)
    except TemplateError:  # gpt-oss refuses its own markers in a turn's content
        return True
    return not rendered.startswith(chat.render(prompt[-1:]) + text + chat.decode([chat.end_token_id]))
