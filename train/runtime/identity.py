"""What a model is, by content, so that a changed model never reuses another's results."""

from dataclasses import dataclass
from pathlib import Path

import xxhash

from train.errors import RunError
from train.runtime.store import digest, read_json, write_json

_MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".tiktoken", ".py"}
_REMEMBER_FROM_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Identity:
    fingerprint: str
    revision: str | None  # the Hub commit that every stage of this run loads


def identify(key: str, name: str, revision: str | None, out: Path) -> Identity:
    """`name` is a local folder or a Hub id; `key` is the setting that gave it."""
    folder = Path(name)
    if folder.is_dir():
        if not (folder / "config.json").exists():
            hint = "; give an adapter as model.adapter" if (folder / "adapter_config.json").exists() else ""
            raise RunError(f"{key}={name}: the folder has no config.json{hint}")
        return Identity(folder_fingerprint(folder, out), None)
    if name.startswith(("/", ".", "~")):
        raise RunError(f"{key}={name}: there is no such folder")
    from huggingface_hub import hf_hub_download

    try:
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:
        raise RunError(f"{key}={name} is not a local folder, and the Hub says: {first_line(error)}") from error
    return Identity(f"{name}@{commit}", commit)


def folder_fingerprint(folder: Path, out: Path) -> str:
    files = [file for file in folder.iterdir() if file.suffix in _MODEL_SUFFIXES and file.is_file()]
    return digest({file.name: file_hash(file, out) for file in files})


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def file_hash(file: Path, out: Path) -> str:
    """Weights take minutes to read, so their hash is remembered until the file is touched."""
    status = file.stat()
    note = out / ".hashes" / digest([str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if note.exists():
        return str(read_json(note)["hash"])
    hasher = xxhash.xxh3_128()
    with file.open("rb") as stream:
        while block := stream.read(2**24):
            hasher.update(block)
    if status.st_size >= _REMEMBER_FROM_BYTES:
        write_json(note, {"hash": hasher.hexdigest()})
    return hasher.hexdigest()
