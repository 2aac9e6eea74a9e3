"""The README.md of an adapter, a merged model or exported rows. Cards are published, so they hold no local path."""

import json
import re
import shlex
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from train.config.dotted import flatten
from train.export.files import use_ordinary_modes
from train.models.adapters import Adapter, is_multimodal
from train.pipeline.arms import public_name, suffix_of
from train.pipeline.run import Run
from train.reporting.comparison import against_base
from train.reporting.decision import load_decision
from train.reporting.grid import Grid, markdown_text
from train.reporting.records import Record, load_records
from train.store.files import Row, write_text
from train.store.identity import adapter_fingerprint
from train.store.origin import Origin, Tuned
from tts import ChatFormat

_START, _END = "<!-- results: ttsprune rewrites from here -->", "<!-- results: to here -->"
_EMPTY_FORM = "# Model Card for Model ID"  # PEFT's
_PROMPT_KEYS = ("system", "instruction", "template_kwargs")
_PAPER = (
    "The True Thinking Score is from Zhao, Sun, Shi and Song, *Can Aha Moments be Fake? Towards Quantifying "
    "Decorative and True Thinking in Chain-of-Thought*."
)


def write_card(run: Run, tuned: Tuned, folder: Path, merged: bool) -> None:
    """Write a model's card. Once a folder has one, only the results are rewritten, so that the user's edits stay."""
    file, results = folder / "README.md", f"\n{_START}\n\n{_results(run, tuned, folder)}\n\n{_END}\n"
    card = file.read_text(encoding="utf-8", errors="replace") if file.exists() else _EMPTY_FORM
    if _EMPTY_FORM in card.splitlines()[:30]:
        use_ordinary_modes(folder)
        if file.exists():  # the user may have begun to fill it in
            file.replace(folder.parent / ".earlier-README.md")
        write_text(file, _model_card(run, tuned, results, merged))
    elif (new := re.sub(f"\n{_START}\n.*?\n{_END}\n", lambda _: results, card, count=1, flags=re.DOTALL)) != card:
        write_text(file, new)


def rows_card(run: Run, origin: Origin, altered: int) -> str:
    """The card of exported rows. `altered` counts those that the chat template does not render as they were made."""
    files = [{"config_name": "default", "data_files": [{"split": "train", "path": "train/*.arrow"}]}]
    rendering = (
        f"**The model's chat template alters {altered} of these responses, and may delete their reasoning.** To train "
        "on them as they are, use `prompt_text` and `completion_text`."
        if altered
        else "The model's chat template renders each of them as it was trained."
    )
    return _page(
        {"tags": ["ttsprune", "trl"], "configs": files},
        f"# Training rows for {markdown_text(public_name(run.settings.model.name))}",
        _facts(origin),
        f"`prompt` and `completion` are in TRL's conversational form. {rendering}",
        "`prompt_text` and `completion_text` are the exact text to train on, with its start and end tokens. "
        "`original` is the response before the method rewrote it.",
        _PAPER,
    )


def usage(model: str, run: Run, adapter: str, shown: str | None = None) -> dict[str, str]:
    """A line that loads the adapter in a folder on `model`, and one that serves it. `shown` stands for its path."""
    rank, shown = Adapter(Path(adapter)).vllm_rank, shown or adapter
    auto = "AutoModelForImageTextToText" if is_multimodal(run.policy.config) else "AutoModelForCausalLM"
    lora = ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"short={shown}"]
    return {
        "load it": f"peft.PeftModel.from_pretrained(transformers.{auto}.from_pretrained({model!r}), {shown!r})",
        "serve it": shlex.join(["vllm", "serve", model, *lora]),
    }


def messages_for(chat: ChatFormat, question: str, suffix: str) -> list[Row]:
    """The turns that `chat.prompt` renders."""
    request = f"{question}\n{chat.instruction}" if chat.instruction else question
    system = [{"role": "system", "content": chat.system}] if chat.system else []
    return [*system, {"role": "user", "content": request + suffix}]


def _model_card(run: Run, tuned: Tuned, results: str, merged: bool) -> str:
    origin = tuned.origin
    model, suffix, base = run.settings.model, suffix_of(origin), public_name(run.settings.model.name)
    metadata: Row = {"library_name": "transformers" if merged else "peft", "pipeline_tag": "text-generation"}
    metadata |= {"tags": ["ttsprune"]} | ({} if Path(model.name).is_dir() else {"base_model": model.name})
    # The prompt of training, which recipe=evaluate need not have been given.
    chat = replace(run.policy.chat, **{key: origin.model[key] for key in _PROMPT_KEYS if key in origin.model})
    which = (
        "It was trained with this prompt" if origin.model else "Its training prompt is unknown. It was asked with this"
    )
    rate = f" The end of the request asks for rate {origin.rate:g}; it serves other rates too." if suffix else ""
    call = "".join(f", {key}={value!r}" for key, value in chat.template_kwargs.items())
    lines = {} if merged else usage(base, run, str(tuned.adapter), shown="ADAPTER")
    code = [
        f"messages = {messages_for(chat, 'QUESTION', suffix)!r}",
        f'inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"{call})',
        f"output = model.generate(**inputs, eos_token_id={run.policy.stop_ids}, "
        f"max_new_tokens={run.settings.evaluate.max_tokens})",
    ]
    shaping = {key: value for key, value in origin.training.items() if key != "data" and value not in (None, [], ())}
    return _page(
        metadata,
        f"# {markdown_text(base)}, tuned with {markdown_text(origin.method)}",
        f"{'A LoRA adapter merged in float32 into' if merged else 'A LoRA adapter for'} {markdown_text(base)}"
        + (f", revision {markdown_text(model.revision)}." if model.revision else ".")
        + f" Its update is multiplied by {model.adapter_scale:g}." * (model.adapter_scale != 1),
        _facts(origin),
        "## Results"
        + "\n\nThey were measured on 4-bit base weights." * (model.quantize == "nf4")
        + ("\n\nThey were measured on the adapter, before this export." if merged else ""),
        results.strip("\n"),
        "## Prompt",
        f"{which}, and ends its turn with {markdown_text(chat.decode([chat.end_token_id]))}.{rate}",
        _block(chat.prompt("QUESTION", suffix), "text"),
        *[_block("\n".join(code), "python")] * bool(chat.tokenizer.chat_template),
        *(["## Use", _block(lines["load it"], "py"), _block(lines["serve it"], "bash")] if lines else []),
        "## Training settings",
        _block("\n".join(f"{key}: {json.dumps(_without_path(value))}" for key, value in shaping.items()), "yaml"),
        f"This card was written by ttsprune {version('ttsprune')}. {_PAPER}",
    )


def _facts(origin: Origin) -> str:
    rate = f", at rate {origin.rate:g} (the share to remove)" * bool(origin.rate and not suffix_of(origin))
    facts = {"Method": origin.method + rate, "Data": origin.data, "Seed": origin.seed}
    if rows := origin.rows:
        lengths = f"from {rows['original_tokens']:.0f} to {rows['tokens']:.0f} tokens on average"
        facts["Training rows"] = f"{rows['rows']}, {lengths}; {sum(rows['dropped'].values())} more were dropped"
    facts["Optimiser steps"] = origin.steps
    return "\n".join(f"- {name}: {markdown_text(str(fact))}" for name, fact in facts.items() if fact is not None)


def _results(run: Run, tuned: Tuned, folder: Path) -> str:
    """The adapter's results beside base's on the same problems, after the verdict of a race that it won."""
    out, scale = run.settings.out, run.settings.model.adapter_scale if folder != tuned.adapter else 1
    records, adapter, rows = load_records(out), adapter_fingerprint(tuned.adapter, out), list[list[str]]()
    own = [r for r in records if r.adapter_id == adapter and r.decoding.get("adapter_scale", 1) == scale]
    for record in own:
        base, change = against_base(record, records) or (None, None)
        shared = [problem for problem in record.results if base and problem in base.results]
        lines = [_result(base.only(shared), tuned.origin, "")] if base else []
        lines.append(_result(record, tuned.origin, change.described() if change else ""))
        rows += [line for line in lines if line not in rows]
    header = [
        "Test set",
        "n",
        "Model",
        "Accuracy (95% interval)",
        "Mean tokens",
        "Capped",
        "Against base",
        "Evaluated with",
    ]
    decision = load_decision(out)
    won = decision and not decision.after_the_fact and decision.arm and {r.key for r in own} & set(decision.arm.keys)
    verdict = [markdown_text(" ".join(replace(decision, settle=None).sentences()))] if decision and won else []
    return "\n\n".join([*verdict, Grid("", header, rows).markdown()])


def _result(record: Record, origin: Origin, change: str) -> list[str]:
    figures, conditions, trained = record.metrics(), record.conditions, flatten({"model": origin.model})
    how = [f"at most {conditions['evaluate.max_tokens']:,} tokens", f"seed {record.seed}"]
    how += [f"temperature {conditions['model.sampling.temperature']:g}"]
    how += [f"{conditions['evaluate.samples']} samples"] * (conditions["evaluate.samples"] > 1)
    how += [f"rate {record.rate:g}"] * bool(record.training.get("method.prompt_suffix"))
    how += [f"decode={record.decode} {record.decoding or ''}"] * (record.decode != "plain")
    model = [key for key in conditions if re.match(r"model\.(?!sampling|adapter|weights)", key)]
    how += [f"{key}={conditions[key]}" for key in model if trained and conditions[key] != trained.get(key)]
    how += sorted({result.precision for result in record.results.values() if result.precision})
    return [
        record.benchmark,
        str(figures["n"]),
        "base" if record.method == "base" else "tuned",
        f"{figures['accuracy']:.1%} ({figures['accuracy_low']:.1%} to {figures['accuracy_high']:.1%})",
        f"{figures['tokens']:.0f}",
        f"{figures['capped']:.0%}",
        change,
        ", ".join(how),
    ]


def _without_path(value: object) -> object:
    """A plug-in's option may name a file."""
    return public_name(value) if isinstance(value, str) and value.startswith(("/", "~/")) else value


def _page(metadata: Row, *parts: str) -> str:
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items())  # JSON is YAML
    return f"---\n{header}---\n\n" + "\n\n".join(parts) + "\n"


def _block(value: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", value)), default=0))
    return f"{fence}{language}\n{value}\n{fence}"
