"""A run: its settings with everything pinned down by content, and its way into the store."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from train.config.settings import Settings
from train.data.problems import Problems
from train.errors import RunError
from train.models.policy import Policy
from train.reporting.records import OUR_GRADER
from train.runtime.shards import share_out
from train.runtime.worker import Job
from train.store.files import Row
from train.store.identity import adapter_fingerprint, folder_fingerprint
from train.store.stage import MANIFEST, Stage, cached, folder_of, open_stage
from train.store.table import PARTS, Find, Table, by_key, grown, missing, read_table


@dataclass
class Unfinished(Exception):
    """A dry run has come to work that is not stored."""

    folder: Path
    count: int | None  # of the rows or optimiser steps that are left, where that is known


@dataclass(frozen=True)
class Run:
    """One job. Each field after `problems` is an identity: all that decides a result, and no path or dotted name."""

    settings: Settings  # with the model's revision pinned
    problems: Problems
    model: Row = field(default_factory=dict)  # what decides the model's probabilities for a question
    method: Row = field(default_factory=dict)  # the task's further inputs; for SFT, how a response is rewritten
    perturber: Row | None = None
    engine: Row = field(default_factory=dict)  # its name, and the options that change what it writes
    decoder: Row | None = None  # None for plain decoding
    objective: Row | None = None  # None for SFT
    grader: str = OUR_GRADER
    visited: list[Path] = field(default_factory=list)  # the folders that it has asked for, which a dry run shows

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.settings)

    def with_adapter(self, adapter: Path | None, scale: float = 1.0) -> "Run":
        """The same run, on the model with this adapter applied."""
        identity = adapter and adapter_fingerprint(adapter, self.settings.out) + (f" x {scale:g}" * (scale != 1))
        settings = self.settings.with_model(adapter=adapter, adapter_scale=scale)
        return replace(self, settings=settings, model=self.model | {"adapter": identity})

    def folder(self, kind: str, inputs: Row) -> Path:
        """Where the stage or table with these inputs is kept."""
        self.visited.append(folder_of(self.settings.out, kind, inputs))
        return self.visited[-1]

    def stage(self, kind: str, inputs: Row, work: Callable[[Path], Row], count: int | None = None) -> Stage:
        """The stage with these inputs. If it is not stored, `work` fills its folder and returns a summary."""
        folder = self.folder(kind, inputs)
        if not self.settings.dry_run:
            return cached(folder, inputs, lambda _: self._on_unchanged_weights(lambda: work(folder), folder) or {})
        if not (folder / MANIFEST).exists():
            raise Unfinished(folder, count)
        return open_stage(folder)

    def table(
        self,
        kind: str,
        inputs: Row,
        items: Sequence[Row],
        work: Callable[[Job], None],
        arguments: Row | None = None,
        find: Find = by_key,
    ) -> Table:
        """A row for each item, from the table with these inputs. Workers run `work` on the items that it lacks."""
        folder = self.folder(kind, inputs)

        def compute(todo: list[Row]) -> None:
            self._on_unchanged_weights(
                lambda: share_out(work, folder, self.settings, todo, arguments or {}), folder / PARTS
            )

        if not self.settings.dry_run:
            return grown(folder, inputs, items, compute, find)
        stored = read_table(folder)
        if todo := missing(stored, items, find):
            raise Unfinished(folder, len(todo))
        return Table(folder, [row for item in items if (row := find(stored, item))])

    def _on_unchanged_weights(self, work: Callable[[], Row | None], written: Path) -> Row | None:
        """Do the work, and keep nothing of what it has `written` if the model's files changed meanwhile."""
        model = Path(self.settings.model.name)
        changed = RunError(f"the files of {model} changed while this command ran; start it again")

        def has_changed() -> bool:
            return model.is_dir() and folder_fingerprint(model, self.settings.out) != self.model["weights"]

        if has_changed():
            raise changed
        try:
            return work()
        finally:
            if has_changed():
                shutil.rmtree(written)
                raise changed
