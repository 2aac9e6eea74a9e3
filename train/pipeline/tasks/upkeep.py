"""Look after a folder: say what it holds, and remove what no result depends on."""

import shutil
from collections import defaultdict
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from train.config.settings import Settings
from train.errors import RunError
from train.reporting.grid import aligned
from train.reporting.labels import names_of
from train.reporting.records import load_records
from train.store.files import Row, read_json
from train.store.origin import read_origin
from train.store.stage import MANIFEST
from train.store.table import PARTS

_CONTENT = {
    "generate": "responses to train on",
    "search": "further samples",
    "evaluate": "responses in evaluation",
    "grade": "graded responses",
    "distort": "traces with rewritten steps",
    "score": "scored traces",
    "uncertainty": "traces with surprisal and entropy",
    "measure": "traces that a method measured",
    "analyze": "statistics of scores",
    "answers": "traces answered again after pruning",
    "reprompt": "curves of those answers",
    "directions": "steering directions",
    "trials": "steered traces",
    "steer": "counts of the flips",
    "dataset": "training rows",
    "sft": "an adapter",
    "grpo": "an adapter",
    "scaled": "an adapter at another scale",
    "export": "a merged model",
    "rows": "rows for TRL",
}


def status(settings: Settings) -> Row:
    """List each stage with its content, size and state, and the arms that use it."""
    folders, users, rows = _stages(settings.out), _users(settings.out), []
    order = {kind: place for place, kind in enumerate(_CONTENT)}
    for folder in sorted(folders, key=lambda folder: order.get(folder.name.partition("-")[0], len(order))):
        summary = read_json(folder / MANIFEST)["summary"] if (folder / MANIFEST).exists() else None
        state = (
            "running"
            if _is_in_use(folder)
            else "interrupted"
            if summary is None or any(folder.glob(f"{PARTS}/*"))
            else "finished"
        )
        kind, count = folder.name.partition("-")[0], (summary or {}).get("rows", (summary or {}).get("n"))
        content = f"{count:,} " * bool(count) if count else ""
        rows.append(
            [
                folder.name,
                content + _CONTENT.get(kind, kind),
                _size(folder),
                state,
                ", ".join(sorted(users[folder.name])),
            ]
        )
    print(aligned(f"{settings.out}: {_size(settings.out)}", ["folder", "holds", "size", "state", "used by"], rows))
    return {}


def clean(settings: Settings) -> Row:
    """Remove finished trainings' checkpoints, replaced stages, and W&B's copies of what it has uploaded."""
    out = settings.out
    finished = [folder for folder in _stages(out) if (folder / MANIFEST).exists()]
    found = [*(path for folder in finished for path in folder.glob("checkpoints")), *out.glob("replaced/*")]
    unsynced = any(not run.with_suffix(".wandb.synced").exists() for run in out.glob("wandb/offline-run-*/*.wandb"))
    copies = list(out.glob("wandb/artifacts/staging/*"))
    if copies and (unsynced or any(map(_is_in_use, out.glob(".locks/wandb-*")))):
        print("W&B's copies of adapters and rows stay until every run has been uploaded.")
    else:
        found += copies
    rows = [[str(path), _size(path)] for path in found]
    print(aligned("To remove", ["path", "size"], rows) if rows else "Nothing to remove.")
    for path in [] if settings.dry_run else found:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return {}


def _stages(out: Path) -> list[Path]:
    if not out.is_dir():
        raise RunError(f"out={out}: there is no such folder")
    return [folder for folder in sorted(out.glob("[a-z]*-" + "[0-9a-f]" * 12)) if folder.is_dir()]


def _users(out: Path) -> dict[str, set[str]]:
    """For each stage's name, the arms whose record or training rows name it."""
    records, users = load_records(out), defaultdict(set)
    for name, record in zip(names_of(records), records, strict=True):
        origin = read_origin(out / record.adapter) if record.adapter else None
        rows = out / (record.dataset or (origin and origin.dataset) or "none") / MANIFEST
        evidence = read_json(rows)["inputs"]["evidence"].values() if rows.exists() else []
        tables = [table["table"] for table in evidence if isinstance(table, dict)]
        for folder in (
            record.evaluation,
            record.grades,
            record.dataset,
            Path(record.adapter or "").parent.name,
            *tables,
        ):
            users[folder or ""].add(name)
    return users


def _is_in_use(folder: Path) -> bool:
    lock = folder if folder.parent.name == ".locks" else folder.parent / ".locks" / folder.name
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def _size(path: Path) -> str:
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    return str(tqdm.format_sizeof(sum(file.stat().st_size for file in files), "B"))
