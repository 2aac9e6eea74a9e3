"""A run: its settings with everything pinned down by content, which is what its stages are named by."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import tts
from train.config.settings import Settings
from train.data.problems import Problems
from train.errors import RunError
from train.models.policy import Policy
from train.store.files import Row
from train.store.identity import code_digest, folder_fingerprint
from train.store.stage import Stage, cached


@dataclass(frozen=True)
class Tuned:
    """An adapter to evaluate, and its place in the results."""

    stage: Stage
    adapter: Path
    method: str
    rate: float
    training: Row
    suffix: str = ""  # follows the question, for a method that is told its rate
    dataset: Stage | None = None


@dataclass(frozen=True)
class Run:
    settings: Settings  # with the model's revision pinned
    problems: Problems
    model: Row  # all that decides the model's probabilities for a question
    method: Row  # the task's further inputs: for SFT, all that decides how the method rewrites a response
    perturber: Row | None
    engine: Row  # its name, and the options that change what it writes
    decoder: Row | None = None  # None for plain decoding
    objective: Row | None = None  # None for SFT
    sources: Mapping[str, str | None] = field(default_factory=dict)  # of every stage: an earlier round's adapter
    preview: Callable[..., Stage] | None = None  # in a dry run, it takes the place of `cached`

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.settings)

    def stage(
        self, name: str, inputs: Row, work: Callable[[Path], Row], sources: Mapping[str, str | None] | None = None
    ) -> Stage:
        """As `cached`, and nothing is kept of work during which the model's files changed."""

        def guarded(folder: Path) -> Row:
            self._check_weights(None)
            try:
                return work(folder)
            finally:
                self._check_weights(folder)

        sources = {**self.sources, **(sources or {})}
        if self.settings.dry_run:
            assert self.preview
            return self.preview(name, inputs, work, sources)
        return cached(self.settings.out, name, inputs, guarded, sources)

    def on_top_of(self, tuned: Stage) -> "Run":
        """The next round, whose model is this one with an adapter."""
        settings = self.settings.with_model(adapter=tuned.folder / "adapter")
        model = self.model | {"adapter": tuned.name}
        return replace(self, settings=settings, model=model, sources={tuned.name: tuned.content})

    def _check_weights(self, tainted: Path | None) -> None:
        folder = Path(self.settings.model.name)
        if folder.is_dir() and folder_fingerprint(folder, self.settings.out) != self.model["weights"]:
            if tainted:
                shutil.rmtree(tainted)
            raise RunError(f"the files of {folder} changed while this command ran; start it again")


def source_file(module: str) -> Path | None:
    try:
        spec = find_spec(module)
    except ModuleNotFoundError:
        return None
    return Path(spec.origin) if spec and spec.origin else None


def module_code(*modules: str) -> str:
    return code_digest(filter(None, map(source_file, modules)))


def library_code(file: str, *modules: str) -> str:
    """A digest of a file, some modules, and all that the library knows of text."""
    return code_digest([Path(file), *filter(None, map(source_file, modules)), *Path(tts.__file__).parent.rglob("*.py")])
