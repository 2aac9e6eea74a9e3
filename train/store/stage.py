"""A stage: a folder named by its inputs, worked on once, and checked against its manifest whenever it is used."""

import logging
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from train.errors import RunError
from train.store.files import ROWS, Row, digest, locked, read_json, read_jsonl, sync, write_json
from train.store.identity import file_hash

MANIFEST = "manifest.json"
_SOURCES = "sources.json"
_UNCHECKED = {MANIFEST, _SOURCES, "README.md"}  # a card is rewritten as results come

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    folder: Path
    summary: Row
    content: str | None = None  # changes when the stage is redone with another result; None in format 1

    @property
    def name(self) -> str:
        return self.folder.name

    def rows(self) -> list[Row]:
        return read_jsonl(self.folder / ROWS)


def folder_of(out: Path, name: str, inputs: Row) -> Path:
    return out / f"{name}-{digest(inputs)}"


def contents(*stages: Stage | None) -> dict[str, str | None]:
    """The `sources` of a stage that reads these."""
    return {stage.name: stage.content for stage in stages if stage}


def cached(
    out: Path, name: str, inputs: Row, work: Callable[[Path], Row], sources: Mapping[str, str | None] | None = None
) -> Stage:
    """The stage that `inputs` define. `work` fills its folder, or resumes a partly filled one, and summarises it.

    `sources` are digests of what it is made from, such as other stages or code. When one changes, it is redone under
    the same name, and if its rows then come out the same, nothing that follows from it is redone.
    """
    folder = folder_of(out, name, inputs)
    earlier = out / "replaced" / folder.name
    with locked(out, folder.name):
        if folder.exists() and is_stale(folder, sources):
            log.info("%s: what it was made from has changed", folder.name)
            _set_aside(folder, earlier)
        if (folder / MANIFEST).exists():
            log.info("%s: reused", folder.name)
            return open_stage(folder)
        log.info("%s: %s", folder.name, "resuming" if folder.exists() else "starting")
        folder.mkdir(exist_ok=True)
        if sources:
            write_json(folder / _SOURCES, {"sources": dict(sources)})
        summary, files = work(folder), _hashes(folder)
        content: str | None = digest(files)
        if same := (earlier / ROWS).exists() and file_hash(earlier / ROWS, out) == files.get(ROWS):
            content = read_json(earlier / MANIFEST).get("content")
        write_json(folder / MANIFEST, {"inputs": inputs, "summary": summary, "files": files, "content": content})
        if same:
            shutil.rmtree(earlier)
        elif earlier.exists():
            _keep(earlier)
        return Stage(folder, read_json(folder / MANIFEST)["summary"], content)


def is_stale(folder: Path, sources: Mapping[str, str | None] | None) -> bool:
    stored = read_json(folder / _SOURCES)["sources"] if (folder / _SOURCES).exists() else {}
    return any(stored.get(name) != content for name, content in (sources or {}).items())


def open_stage(folder: Path) -> Stage:
    """A finished stage, once its files are known to be those that it wrote."""
    manifest = read_json(folder / MANIFEST)
    if "files" in manifest:
        files = {folder / name: expected for name, expected in manifest["files"].items()}
        damaged = [file for file in files if not file.is_file() or file_hash(file, folder.parent) != files[file]]
    else:
        damaged = _damaged_in_format_1(folder, manifest["summary"])
    if damaged:
        state = "is not as it was written" if damaged[0].exists() else "is missing"
        raise RunError(f"{damaged[0]} {state}; restore it, or delete the folder {folder} to have it made again")
    return Stage(folder, manifest["summary"], manifest.get("content"))


def _hashes(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file.name not in _UNCHECKED)
    # What is left of checkpoints and of writes that were killed is no part of the result.
    files = [file for file in files if not file.name.startswith(".") and folder / "checkpoints" not in file.parents]
    for file in files:
        sync(file)
    return {file.relative_to(folder).as_posix(): file_hash(file, folder.parent) for file in files}


def _damaged_in_format_1(folder: Path, summary: Row) -> list[Path]:
    """Its manifests hold no hashes, but their summaries say what must be there."""
    if "last_loss" in summary:
        try:
            with safe_open(weights := folder / "adapter" / "adapter_model.safetensors", "np"):
                return [file for file in [weights.with_name("adapter_config.json")] if not file.exists()]
        except (OSError, SafetensorError):
            return [weights]
    count = summary.get("rows", summary.get("n"))
    whole = count is None or ((folder / ROWS).exists() and len(read_jsonl(folder / ROWS)) == count)
    return [] if whole else [folder / ROWS]


def _set_aside(folder: Path, earlier: Path) -> None:
    if not (folder / MANIFEST).exists():
        shutil.rmtree(folder)
        return
    if earlier.exists():
        _keep(earlier)
    earlier.parent.mkdir(exist_ok=True)
    folder.rename(earlier)


def _keep(earlier: Path) -> None:
    kept = earlier.rename(earlier.with_name(f"{earlier.name}-{(earlier / MANIFEST).stat().st_mtime_ns}"))
    log.info("  its earlier result is kept in %s", kept)
