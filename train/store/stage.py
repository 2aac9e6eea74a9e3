"""A stage that works on a whole set: a folder named by its inputs, filled once, and checked whenever it is used."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from train.errors import RunError
from train.store.files import ROWS, Row, digest, locked, read_json, read_jsonl, sync, write_json
from train.store.identity import file_hash

MANIFEST = "manifest.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """A finished stage's folder, and what it says of its result."""

    folder: Path
    summary: Row

    @property
    def name(self) -> str:
        return self.folder.name

    def rows(self) -> list[Row]:
        return read_jsonl(self.folder / ROWS)


def folder_of(out: Path, kind: str, inputs: Row) -> Path:
    """The folder for these inputs. One that was renamed or migrated is found by the identity in its manifest."""
    folder, identity = out / f"{kind}-{digest(inputs)}", f'"identity": "{digest(inputs)}"'.encode()
    others = [] if folder.exists() else sorted(out.glob(f"{kind}-*/{MANIFEST}"))
    return next((file.parent for file in others if identity in file.read_bytes()), folder)


def cached(folder: Path, inputs: Row, work: Callable[[Path], Row]) -> Stage:
    """The stage in `folder`. Unless it is finished, `work` fills the folder or resumes, and returns a summary."""
    with locked(folder.parent, folder.name):
        if (folder / MANIFEST).exists():
            log.info("%s: reused", folder.name)
            return open_stage(folder)
        log.info("%s: %s", folder.name, "resuming" if folder.exists() else "starting")
        folder.mkdir(exist_ok=True)
        write_manifest(folder, inputs, work(folder), result_files(folder))
        return Stage(folder, read_json(folder / MANIFEST)["summary"])


def write_manifest(folder: Path, inputs: Row, summary: Row, files: list[Path]) -> None:
    """Record what a folder was made from, with a hash of each of `files`."""
    for file in files:
        sync(file)
    hashes = {file.relative_to(folder).as_posix(): file_hash(file, folder.parent) for file in files}
    write_json(folder / MANIFEST, {"identity": digest(inputs), "inputs": inputs, "summary": summary, "files": hashes})


def open_stage(folder: Path) -> Stage:
    """A finished stage, once its files are known to be those that it wrote."""
    manifest = read_json(folder / MANIFEST)
    for name, expected in manifest["files"].items():
        if not (file := folder / name).is_file() or file_hash(file, folder.parent) != expected:
            state = "is not as it was written" if file.exists() else "is missing"
            raise RunError(f"{file} {state}; restore it, or delete the folder {folder} to have it made again")
    return Stage(folder, manifest["summary"])


def result_files(folder: Path) -> list[Path]:
    """All but checkpoints, what is left of killed writes, and cards, which are rewritten as results come."""
    files = sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    return [f for f in files if f.name not in (MANIFEST, "README.md") and folder / "checkpoints" not in f.parents]
