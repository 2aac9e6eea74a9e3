"""Turn a folder of format 1 or 2 into format 3. No other code knows that those formats existed.

Old folders keep their names and their files. Their responses and scores are copied into tables, and their adapters
get the identity that today's job would give them. Manifests are rewritten last, and every step can be repeated, so a
migration that is killed goes on from where it was.
"""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from train.config.dotted import flatten
from train.config.secrets import hidden
from train.config.settings import Settings
from train.data.overlap import seen_keys
from train.pipeline.arms import public_name
from train.pipeline.stages.dataset import rows_digest
from train.pipeline.stages.generate import response_key
from train.pipeline.stages.score import score_key
from train.reporting.labels import grouped
from train.reporting.records import Record, Result, Sample, write_piece
from train.store.files import FORMAT, ROWS, Row, digest, locked, read_json, read_jsonl, write_json
from train.store.identity import MODEL_SUFFIXES, adapter_fingerprint, file_hash, folder_fingerprint
from train.store.origin import ORIGIN, Origin, read_origin, write_origin
from train.store.stage import MANIFEST, folder_of, result_files
from train.store.table import add_rows, fold
from tts import ScoredTrace, split_steps
from tts.text.perturb import needs_distortion
from tts.text.responses import split_response
from tts.text.taxonomy import STEP_TYPES, count_types

# Settings that older formats left out while they had these values.
_MODEL = {"quantize": None, "markers": None}
_SAMPLING = {"presence_penalty": 0.0}
_TRAINING: dict[str, Row] = {
    "sft": {"sft.router_loss": 0.0, "method.measure": None, "method.unfinished": False},
    "grpo": {"grpo.router_loss": 0.0, "grpo.engine": "transformers"},
}
_WEIGHTS = "adapter/adapter_model.safetensors"

log = logging.getLogger(__name__)


@dataclass
class _Old:
    """What a folder holds in the old formats."""

    out: Path
    manifests: dict[Path, Row]  # by the stage's folder
    records: dict[Path, Row]  # by file
    renamed: dict[str, str] = field(default_factory=dict)  # today's identity of each model and adapter, by its old

    def model(self, old: Row, adapter: str | None = None) -> Row:
        weights, adapter = old["weights"], adapter or old["adapter"]
        return (
            _MODEL
            | old
            | {"weights": self.renamed.get(weights, weights), "adapter": self.renamed.get(adapter, adapter)}
        )

    def precision(self, model: Row) -> str:
        pinned = [read_json(file)["dtype"] for file in self.out.glob("auto_dtype.json") if model["dtype"] == "auto"]
        return [*pinned, model["dtype"]][0] + ", int8" * bool(model.get("quantize"))


def migrate(settings: Settings) -> None:
    """Bring `out` up to date, and label an adapter that the job takes from another old folder."""
    with_adapters = [folder.resolve().parent for folder in (settings.model.adapter, settings.grpo.adapter) if folder]
    for stage in (stage for stage in with_adapters if (stage / MANIFEST).exists()):
        with suppress(OSError):  # it may be read-only, and is then evaluated like anyone's
            _label_adapter(_find(stage.parent, settings), stage)
    if is_old(settings):
        with locked(settings.out, "migration"):
            log.info("%s: migrating to format %d", settings.out, FORMAT)
            _migrate(_find(settings.out, settings))


def is_old(settings: Settings) -> bool:
    """Whether `out` holds anything in an older format."""
    return bool((old := _find(settings.out, settings)).manifests or old.records)


def _find(out: Path, settings: Settings) -> _Old:
    manifests = {}
    for file in sorted(out.glob(f"*-*/{MANIFEST}")):
        with suppress(ValueError, LookupError, TypeError):  # a damaged one is named when its stage is used
            if (manifest := json.loads(file.read_bytes()))["format"] < FORMAT:
                manifests[file.parent] = manifest
    files = [file for file in sorted(out.glob("results/[!.]*.json")) if "-" not in file.stem]
    old = _Old(out, manifests, {file: read_json(file) for file in files})
    if manifests or files:
        old.renamed = _renamed(old, Path(settings.model.name))
    return old


def _renamed(old: _Old, model: Path) -> dict[str, str]:
    out = old.out
    # Format 1 counted every file that might be a model's, and format 2 went on under that fingerprint.
    renamed = {read_json(note)["hash"]: note.name.removeprefix("model-") for note in out.glob(".hashes/model-*")}
    if model.is_dir():
        every = {
            file.name: file_hash(file, out)
            for file in model.iterdir()
            if file.suffix in MODEL_SUFFIXES and file.is_file()
        }
        renamed[digest(every)] = folder_fingerprint(model, out)
    elsewhere = [Path(record["adapter"]) for record in old.records.values() if record["adapter"]]
    for adapter in [*out.glob("*-*/adapter"), *elsewhere]:
        with suppress(OSError, ValueError):
            names = [files := folder_fingerprint(adapter, out), f"adapter-{files}"]
            names += [adapter.parent.name] * (adapter.parent / MANIFEST).exists()
            renamed |= dict.fromkeys(names, adapter_fingerprint(adapter, out))
    return renamed


def _migrate(old: _Old) -> None:
    for folder, manifest in old.manifests.items():
        manifest["files"] = manifest.get("files") or _hashes_of_format_1(folder, manifest["summary"])
        if (kind := _kind(folder)) in ("generate", "search", "evaluate", "score") and _is_sound(folder, manifest):
            _add_to_table(old.out, kind, *(_scores if kind == "score" else _responses)(old, folder, manifest))
        _label_adapter(old, folder)
    ids = {record["test_set"]: record["problems"] for record in old.records.values() if record.get("problems")}
    for file, record in old.records.items():
        write_piece(old.out, replace(_record(old, record, ids.get(record["test_set"])), saved=file.stat().st_mtime))
    for file in sorted(old.records, key=lambda file: bool(old.records[file].get("problems"))):  # the others need these
        file.unlink()
    for file in old.out.glob("findings/analyze-*.json"):
        _recount_step_types(old.out, file)
    for folder, manifest in old.manifests.items():
        inputs = _training_inputs(old, folder) if _kind(folder) in _TRAINING else manifest["inputs"]
        write_json(folder / MANIFEST, manifest | {"format": FORMAT, "identity": digest(inputs), "inputs": inputs})


def _kind(folder: Path) -> str:
    return folder.name.partition("-")[0]


def _hashes_of_format_1(folder: Path, summary: Row) -> dict[str, str]:
    """It stored none, but its summaries say what must be there. What is not gets a hash that no file has."""
    files = [file for file in result_files(folder) if file.name != ORIGIN]
    hashes = {file.relative_to(folder).as_posix(): file_hash(file, folder.parent) for file in files}
    if "last_loss" in summary:
        try:
            safe_open(folder / _WEIGHTS, "np")
        except (OSError, SafetensorError):
            hashes[_WEIGHTS] = "damaged"
    count = summary.get("rows", summary.get("n"))
    if count is not None and not (ROWS in hashes and len(read_jsonl(folder / ROWS)) == count):
        hashes[ROWS] = "damaged"
    return hashes


def _is_sound(folder: Path, manifest: Row) -> bool:
    """Whether its rows are as they were written, and from the adapter that now has the name of theirs."""
    if not ((folder / ROWS).exists() and file_hash(folder / ROWS, folder.parent) == manifest["files"].get(ROWS)):
        log.warning("%s is not as it was written, so its rows will be made again", folder / ROWS)
        return False
    return _is_current(folder)


def _is_current(folder: Path) -> bool:
    """Format 2 redid a stage under the same name, and noted in each later one which result it had read."""
    read = {name: made for file in folder.glob("sources.json") for name, made in read_json(file)["sources"].items()}
    return all(
        read_json(file).get("content") == read[name]
        for name in read
        for file in folder.parent.glob(f"{name}/{MANIFEST}")
    )


def _add_to_table(out: Path, kind: str, inputs: Row, rows: list[Row]) -> None:
    """Of two responses to one problem, the one that got further stays."""
    folder = folder_of(out, kind, inputs)
    with locked(out, folder.name):
        reach = {key: (row.get("finished"), row.get("cap")) for key, row in fold(folder, inputs).items()}
        if new := [r for r in rows if r["key"] not in reach or (r.get("finished"), r.get("cap")) > reach[r["key"]]]:
            add_rows(folder, new)
            fold(folder, inputs)


def _responses(old: _Old, folder: Path, manifest: Row) -> tuple[Row, list[Row]]:
    was, rows = manifest["inputs"], []
    inputs = {key: was[key] for key in ("engine", "seed", "suffix", "exemplars")}
    inputs |= {"version": 1, "model": old.model(was["model"], was["sft"]), "sampling": _SAMPLING | was["sampling"]}
    decoder = _plugin(was.get("decoder"))
    inputs |= {"decoder": decoder} | ({"vllm": hidden(was["vllm"])} if "vllm" in was else {})
    inputs |= {"cap": was["max_tokens"]} if decoder and "source" in decoder else {}
    shared = {"cap": was["max_tokens"], "precision": old.precision(was["model"])}
    if decoder and decoder["function"] not in ("no_think", "concise"):
        shared["turns"] = {}  # they were not stored, so under a higher cap such a response starts again
    for row in read_jsonl(folder / ROWS):
        own = {key: row.get(key) for key in ("question", "gold", "sample", "response", "tokens", "finished", "opening")}
        rows.append(own | shared | {"key": response_key(row["question"], row["sample"], row.get("few_shot", False))})
    return inputs, rows


def _scores(old: _Old, folder: Path, manifest: Row) -> tuple[Row, list[Row]]:
    was, rows = manifest["inputs"], []
    inputs = {key: was[key] for key in ("seed", "draws", "cue", "merged_brace")}
    for row in (row for row in read_jsonl(folder / ROWS) if "skipped" not in row):
        trace = ScoredTrace.from_dict(row)
        # Format 1 split the cue's brace from the answer, which is the natural split only before a digit.
        if (manifest["format"] > 1 or trace.answer[:1].isdigit()) and _is_read_alike(trace):
            changed = [step for step in trace.steps if step.perturbed and needs_distortion(step.text)]
            rewritten = {step.text.strip(): step.perturbed.strip() for step in changed}
            rows.append(row | {"key": score_key(trace.question, trace.response, rewritten)})
    return inputs | {"version": 1, "text": 1, "model": old.model(was["model"])}, rows


def _is_read_alike(trace: ScoredTrace) -> bool:
    """Whether today's rules find the same steps and numbers. A token may have moved a step's edge by a space."""
    steps = split_steps(split_response(trace.response).reasoning)
    plain_digits = all(char.isascii() for char in trace.response if char.isdecimal())
    return plain_digits and [step.strip() for step in steps] == [step.text.strip() for step in trace.steps]


def _plugin(old: Row | None) -> Row | None:
    """Ours were known by their dotted paths."""
    return old and old | {"function": _short(old["function"])}


def _short(function: str) -> str:
    return function.removesuffix(".trainer").rpartition(".")[2] if function.startswith("train.") else function


def _rows_of(folder: Path, inputs: Row) -> Path:
    return folder.parent / inputs["dataset"] / ROWS if "dataset" in inputs else folder / "problems.jsonl"


def _training_inputs(old: _Old, folder: Path) -> Row:
    """Today's inputs for an adapter, if today's job would train the same one."""
    was, kind = old.manifests[folder]["inputs"], _kind(folder)
    # Format 1 added the checkpoint's balancing loss to a mixture of experts', and only its log shows that.
    balanced = any("aux_loss" in step for file in folder.glob("log.jsonl") for step in read_jsonl(file, 1))
    is_as_asked = was[kind].get("router_loss") or not balanced
    if not (is_as_asked and _is_current(folder) and (kind == "grpo" or _rows_of(folder, was).exists())):
        return dict(was)
    defaults = {key.partition(".")[2]: value for key, value in _TRAINING[kind].items() if key.startswith(kind)}
    inputs = was | {"model": old.model(was["model"]), kind: defaults | flatten(was[kind])}
    if kind == "grpo":
        return inputs | {"start": {"adapter": old.renamed.get(start := was["start"]["adapter"], start)}}
    del inputs["dataset"]
    return inputs | {"rows": rows_digest(read_jsonl(_rows_of(folder, was))), "objective": _plugin(was.get("objective"))}


def _label_adapter(old: _Old, folder: Path) -> None:
    """Write its origin, from its manifest, its rows and its record, where all of those are left."""
    if folder not in old.manifests or not (folder / _WEIGHTS).exists() or read_origin(folder / "adapter"):
        return
    inputs, summary = old.manifests[folder]["inputs"], old.manifests[folder]["summary"]
    if not (rows := _rows_of(folder, inputs)).exists():
        return
    seen = set(seen_keys(row["question"] for row in read_jsonl(rows)))
    if earlier := inputs["model"]["adapter"]:
        _label_adapter(old, old.out / earlier)
        seen.update(origin.seen if (origin := read_origin(old.out / earlier / "adapter")) else [])
    untold: Row = {"method": folder.name, "rate": 0.0, "training": {"adapter": old.renamed.get(folder.name)}}
    record = next((r for r in old.records.values() if r["adapter"] == f"{folder.name}/adapter"), untold)
    dataset = inputs.get("dataset")
    facts = {"dataset": dataset, "rows": read_json(rows.parent / MANIFEST)["summary"] if dataset else {}}
    arm = record["method"], record["rate"], _training(record["training"]), inputs["seed"], old.model(inputs["model"])
    write_origin(folder / "adapter", Origin(*arm, **facts, steps=summary["steps"], seen=sorted(seen)))


def _training(old: Row) -> Row:
    training = {key: _short(value) if key.endswith(".function") else value for key, value in old.items()}
    kind = next((kind for kind in _TRAINING if f"{kind}.learning_rate" in old), None)
    absent = {
        key: value for key, value in _TRAINING.get(kind or "", {}).items() if not any(k.startswith(key) for k in old)
    }
    absent |= {"method.search.sampling.presence_penalty": 0.0} if "method.search.shots" in old else {}
    if perturber := old.get("score.perturber"):
        training["score.perturber"] = perturber | {"request": hidden(perturber["request"])}
    return absent | training


def _record(old: _Old, was: Row, ids: list[str] | None) -> Record:
    same = ("method", "rate", "seed", "benchmark", "decode", "decoding", "achieved_rate", "ungrounded")
    folders: Row = {key: was.get(key) for key in ("adapter", "dataset", "evaluation", "grades")}
    conditions = flatten({"model": _MODEL | {"sampling": _SAMPLING}}) | was["conditions"]
    conditions["model.weights"] = old.renamed.get(conditions["model.weights"], conditions["model.weights"])
    adapter = was["adapter"] and (
        ("adapter" in was["training"] and was["training"]["adapter"]) or Path(was["adapter"]).parent.name
    )
    trained = old.manifests.get(old.out / (adapter or ""), {}).get("inputs", {})
    return Record(
        **{key: was[key] for key in same if key in was},
        **folders | {"dataset": folders["dataset"] or trained.get("dataset")},
        model=public_name(was["model"]),
        conditions=conditions,
        training=_training(was["training"]),
        adapter_id=old.renamed.get(adapter, adapter),
        results=_results(old, was, ids),
    )


def _results(old: _Old, was: Row, ids: list[str] | None) -> dict[str, Result]:
    """With each answer and gold, if the responses are still there. Format 1 stored no answers."""
    count, file = len(was["correct"]), old.out / (was.get("grades") or was["evaluation"]) / ROWS
    rows = read_jsonl(file) if file.exists() else []
    problems = grouped(rows, lambda row: digest(row["question"]))
    grader, groups = f"ttsprune {was.get('grader') or 'format 1'}", was.get("groups") or [None] * count
    if len(problems) != count or len(rows) != count * was["conditions"]["evaluate.samples"]:
        samples, ids = _samples_from_means(was), ids or [f"{was['test_set']}:{place}" for place in range(count)]
        return {key: Result(own, None, grader, group) for key, own, group in zip(ids, samples, groups, strict=True)}
    precision = old.precision({key: was["conditions"].get(f"model.{key}") for key in ("dtype", "quantize")})
    return {
        key: Result(list(map(_sample, own)), own[0]["gold"] if "answer" in own[0] else None, grader, group, precision)
        for (key, own), group in zip(problems.items(), groups, strict=True)
    }


def _sample(row: Row) -> Sample:
    figures = row["tokens"], float(row["verdict"] == "correct"), row["finished"], row.get("thinking_tokens")
    return Sample(*figures, row.get("answer"), timed_out=row["verdict"] == "timeout")


def _samples_from_means(old: Row) -> list[list[Sample]]:
    """For a record whose responses are gone. It counted the capped ones, which are the longest, and the time-outs."""
    count = len(old["correct"])
    pairs = old.get("responses") or list(zip(old["tokens"], old["correct"], strict=True))
    each, thinking = len(pairs) // count, old.get("thinking_tokens") or [None] * count
    by_length = sorted(range(len(pairs)), key=lambda index: (-pairs[index][0], pairs[index][1]))
    capped = set(by_length[: round(old["capped"] * len(pairs))])
    slow = set([index for index in by_length if index not in capped and pairs[index][1] < 1][: old["timeouts"]])
    samples = [
        Sample(tokens, float(correct), index not in capped, thinking[index // each], timed_out=index in slow)
        for index, (tokens, correct) in enumerate(pairs)
    ]
    return [samples[place * each : (place + 1) * each] for place in range(count)]


def _recount_step_types(out: Path, file: Path) -> None:
    """Format 1 had other types. They are counted again, or left out where not every step is at hand."""
    finding = read_json(file)
    if tuple(finding["data"]["types"]) != STEP_TYPES:
        traces = [row for rows in out.glob(f"{finding['stage']}/{ROWS}") for row in read_jsonl(rows)]
        steps = [(step["text"], step["decorative"]) for trace in traces for step in trace["steps"]]
        finding["data"]["types"] = count_types(steps) if len(steps) == finding["data"]["steps"] else {}
        write_json(file, finding)
