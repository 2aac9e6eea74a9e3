"""The README.md of an adapter, a merged model or exported rows."""

import json
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from train.config.dotted import flatten
from train.export.files import use_ordinary_modes
from train.pipeline.run import Run, Tuned
from train.reporting.comparison import against_base
from train.reporting.records import Record, load_records
from train.store.files import Row, read_json, write_text
from train.store.stage import MANIFEST
from tts import ChatFormat

_START, _END = "<!-- results: ttsprune rewrites from here -->", "<!-- results: to here -->"
_EMPTY_FORM = "# Model Card for Model ID"  # PEFT's, which format 1 left beside its adapters
_PROMPT_KEYS = ("system", "instruction", "template_kwargs")
_PAPER = (
    "The True Thinking Score is from Zhao, Sun, Shi and Song, *Can Aha Moments be Fake? Towards Quantifying "
    "Decorative and True Thinking in Chain-of-Thought*."
)


def write_card(run: Run, tuned: Tuned, folder: Path) -> None:
    """Once a folder has its card, only the results are rewritten, so that the user's edits stay."""
    file, results = folder / "README.md", f"\n{_START}\n\n{_results(run, tuned)}\n\n{_END}\n"
    card = file.read_text(encoding="utf-8", errors="replace") if file.exists() else _EMPTY_FORM
    if _EMPTY_FORM in card.splitlines()[:30]:
        use_ordinary_modes(folder)
        if file.exists():  # the user may have begun to fill it in
            file.replace(folder.parent / ".earlier-README.md")
        write_text(file, _model_card(run, tuned, results, merged=folder != tuned.adapter))
    elif (new := re.sub(f"\n{_START}\n.*?\n{_END}\n", lambda _: results, card, count=1, flags=re.DOTALL)) != card:
        write_text(file, new)


def rows_card(run: Run, tuned: Tuned, altered: int) -> str:
    """`altered` counts the rows that the chat template does not render as they were trained."""
    files = [{"config_name": "default", "data_files": [{"split": "train", "path": "train/*.arrow"}]}]
    rendering = (
        f"**The model's chat template alters {altered} of these responses, and may delete their reasoning.** To train "
        "on them as they are, use `prompt_text` and `completion_text`."
        if altered
        else "The model's chat template renders each of them as it was trained."
    )
    return _page(
        {"tags": ["ttsprune", "trl"], "configs": files},
        f"# Training rows for {_text(_name(run.settings.model.name))}",
        _origin(run, tuned),
        f"`prompt` and `completion` are in TRL's conversational form. {rendering}",
        "`prompt_text` and `completion_text` are the exact text that was trained, with its start and end tokens. "
        "`original` is the response before the method rewrote it.",
        _PAPER,
    )


def messages_for(chat: ChatFormat, question: str, suffix: str) -> list[Row]:
    """The turns that `chat.prompt` renders."""
    request = f"{question}\n{chat.instruction}" if chat.instruction else question
    system = [{"role": "system", "content": chat.system}] if chat.system else []
    return [*system, {"role": "user", "content": request + suffix}]


def _model_card(run: Run, tuned: Tuned, results: str, merged: bool) -> str:
    model, trained = run.settings.model, _trained_with(tuned)
    metadata: Row = {"library_name": "transformers" if merged else "peft", "pipeline_tag": "text-generation"}
    metadata |= {"tags": ["ttsprune"]} | ({} if Path(model.name).is_dir() else {"base_model": model.name})
    # The prompt of training, which recipe=evaluate need not have been given.
    chat = replace(run.policy.chat, **{key: trained[key] for key in _PROMPT_KEYS if key in trained})
    which = "It was trained with this prompt" if trained else "Its training prompt is unknown. It was asked with this"
    rate = f" The end of the request asks for rate {tuned.rate:g}; it serves other rates too." if tuned.suffix else ""
    call = "".join(f", {key}={value!r}" for key, value in chat.template_kwargs.items())
    code = [
        f"messages = {messages_for(chat, 'QUESTION', tuned.suffix)!r}",
        f'inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"{call})',
        f"output = model.generate(**inputs, eos_token_id={run.policy.stop_ids}, "
        f"max_new_tokens={run.settings.evaluate.max_tokens})",
    ]
    shaping = {key: value for key, value in tuned.training.items() if key != "data" and value not in (None, [], ())}
    return _page(
        metadata,
        f"# {_text(_name(model.name))}, tuned with {_text(tuned.method)}",
        f"{'A LoRA adapter merged in float32 into' if merged else 'A LoRA adapter for'} {_text(_name(model.name))}"
        + (f", revision {_text(model.revision)}." if model.revision else "."),
        _origin(run, tuned),
        "## Results" + ("\n\nThey were measured on the adapter, before this export." if merged else ""),
        results.strip("\n"),
        "## Prompt",
        f"{which}, and ends its turn with {_text(chat.decode([chat.end_token_id]))}.{rate}",
        _block(chat.prompt("QUESTION", tuned.suffix), "text"),
        *[_block("\n".join(code), "python")] * bool(chat.tokenizer.chat_template),
        "## Training settings",
        _block("\n".join(f"{key}: {json.dumps(value, default=str)}" for key, value in shaping.items()), "yaml"),
        f"This card was written by ttsprune {version('ttsprune')}. {_PAPER}",
    )


def _origin(run: Run, tuned: Tuned) -> str:
    settings, facts = run.settings, [f"Method: {_text(tuned.method)}"]
    if tuned.rate and not tuned.suffix:
        facts[0] += f", at rate {tuned.rate:g} (the share to remove)"
    if settings.trains:
        kind = "responses" if settings.traces else "problems"
        source = _text(_name(settings.traces or settings.data.train))
        facts += [f"Data: {len(run.problems.train)} {kind} from {source}", f"Seed: {settings.seed}"]
    if tuned.dataset:
        rows = tuned.dataset.summary
        lengths = f"from {rows['original_tokens']:.0f} to {rows['tokens']:.0f} tokens on average"
        facts.append(f"Training rows: {rows['rows']}, {lengths}; {sum(rows['dropped'].values())} more were dropped")
    if "steps" in tuned.stage.summary:
        facts.append(f"Optimiser steps: {tuned.stage.summary['steps']}")
    return "\n".join(f"- {fact}" for fact in facts)


def _results(run: Run, tuned: Tuned) -> str:
    records, trained = load_records(run.settings.out), flatten({"model": _trained_with(tuned)})
    lines = [["Test set", "n", "Model", "Accuracy (95% interval)", "Mean tokens", "Capped", "Evaluated with"]]
    lines.append(["---"] * len(lines[0]))
    for record in (
        record for record in records if record.adapter in (f"{tuned.stage.name}/adapter", str(tuned.adapter))
    ):
        base, _ = against_base(record, records) or (None, None)
        for each in [base, record] if base and base.test_set == record.test_set else [record]:
            if (line := _result(each, trained, with_rate=bool(tuned.suffix))) not in lines:
                lines.append(line)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _result(record: Record, trained: Row, with_rate: bool) -> list[str]:
    figures, conditions = record.metrics(), record.conditions
    how = [f"at most {conditions['evaluate.max_tokens']:,} tokens", f"seed {record.seed}"]
    how += [f"temperature {conditions['model.sampling.temperature']:g}"]
    how += [f"{conditions['evaluate.samples']} samples"] * (conditions["evaluate.samples"] > 1)
    how += [f"rate {record.rate:g}"] * (with_rate and record.method != "base")
    how += [f"decode={record.decode} {record.decoding or ''}"] * (record.decode != "plain")
    model = [key for key in conditions if re.match(r"model\.(?!sampling|adapter|weights)", key)]
    how += [f"{key}={conditions[key]}" for key in model if trained and conditions[key] != trained.get(key)]
    return [
        _text(record.benchmark),
        str(figures["n"]),
        "base" if record.method == "base" else "tuned",
        f"{figures['accuracy']:.1%} ({figures['accuracy_low']:.1%} to {figures['accuracy_high']:.1%})",
        f"{figures['tokens']:.0f}",
        f"{figures['capped']:.0%}",
        _text(", ".join(how)),
    ]


def _trained_with(tuned: Tuned) -> Row:
    """The model's settings in training. Empty for an adapter that is not ours."""
    return dict(read_json(tuned.stage.folder / MANIFEST)["inputs"]["model"]) if tuned.stage.summary else {}


def _name(source: str) -> str:
    """A Hub id whole, and of a path only its end, since a card is published."""
    path = Path(source).expanduser()
    return path.resolve().name if path.is_absolute() or source.startswith(".") or path.exists() else source


def _page(metadata: Row, *parts: str) -> str:
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items())  # JSON is YAML
    return f"---\n{header}---\n\n" + "\n\n".join(parts) + "\n"


def _text(value: str) -> str:
    """Never markup, on one line."""
    return re.sub(r"[\\`*\[\]<>|#~$&@:]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", " ".join(value.split()))


def _block(value: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", value)), default=0))
    return f"{fence}{language}\n{value}\n{fence}"
