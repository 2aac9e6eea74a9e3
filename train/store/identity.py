"""What a model or a piece of code is, by content, so that a changed one never reuses another's results."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from train.errors import RunError, first_line
from train.store.files import digest, read_json, write_json

MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".tiktoken", ".py"}
_READ_BY_LOADERS = re.compile(
    r".*\.(safetensors|jinja|model|tiktoken|index\.json)|(pytorch_|adapter_)?model.*\.bin|(vocab|merges).*|tokenizer.*"
    r"|((adapter|generation)_)?config\.json|(special_tokens_map|added_tokens|chat_template|tekken)\.json"
)
_REMEMBER_FROM_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Identity:
    """Which weights a model's name stands for."""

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
    """A digest of the files that loading a model reads, so that notes and logs beside them change nothing."""
    own_code = any(b"auto_map" in file.read_bytes() for file in folder.glob("*config.json"))
    files = [file for file in folder.iterdir() if file.suffix in MODEL_SUFFIXES and file.is_file()]
    read = [file for file in files if _READ_BY_LOADERS.fullmatch(file.name) or (own_code and file.suffix == ".py")]
    return digest({file.name: file_hash(file, out) for file in read})


def adapter_fingerprint(folder: Path, out: Path) -> str:
    """A digest of an adapter's weights and of the options that say how they act, wherever it is kept."""
    config = json.loads((folder / "adapter_config.json").read_bytes())
    acting = {key: config.get(key) or None for key in ("lora_alpha", "alpha_pattern", "use_rslora", "use_dora")}
    return digest([file_hash(folder / "adapter_model.safetensors", out), acting])


def code_digest(file: Path, module: str) -> str:
    """A digest of a user's module and those beside it that it imports, whatever their comments and layout."""
    root, files, texts = file.parents[module.count(".") + (file.stem == "__init__")], [file], []
    for source in files:
        tree = ast.parse(source.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        texts.append(ast.unparse(tree))
        for path in _imported(tree, source, root):
            top = path.relative_to(root).parts[:1] if path.is_relative_to(root) else ()
            is_library = root.name.endswith("-packages") and top != (module.partition(".")[0],)
            if top and top[0] not in ("train", "tts") and not is_library:
                found = path.parent / f"{path.name}.py", path / "__init__.py"
                files += [other for other in found if other.is_file() and other not in files]
    return digest(texts)


def _imported(tree: ast.Module, source: Path, root: Path) -> Iterator[Path]:
    """Where each name that it imports would be, if that were a module under `root`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (root.joinpath(*alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = (source.parents[node.level - 1] if node.level else root).joinpath(*(node.module or "").split("."))
            yield from (package, *(package / alias.name for alias in node.names))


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
