"""The cached stages. Each names all that its result depends on, and leaves the model work to a worker.

A stage's `version` goes up when a change to the code changes its result.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from train.data.traces import graded
from train.errors import RunError
from train.methods.exemplars import exemplars
from train.preflight import Run
from train.runtime import launch
from train.runtime.shards import map_rows
from train.runtime.store import ROWS, Row, Stage, cached, digest, read_json, read_jsonl, write_jsonl
from train.settings import Sampling, Search
from train.summaries import summarize_dataset, summarize_responses, summarize_scores
from tts.grade import Verdict


@dataclass(frozen=True)
class Stages:
    run: Run

    def traces(self) -> Stage:
        """Graded responses to the training problems: the model's, or those in the user's file."""
        settings, problems = self.run.settings, self.run.problems.train
        if settings.traces:
            inputs = {"version": 1, "traces": digest(problems)}
            return cached(settings.out, "traces", inputs, partial(_grade_traces, problems))
        items = [problem | {"sample": 0} for problem in problems]
        return self.respond("generate", items, settings.generate.max_tokens, settings.model.sampling)

    def distort(self, traces: list[Row]) -> Stage:
        settings, items = self.run.settings, _pick(traces, "question", "response")
        inputs = {"version": 1, "model": self.run.model, "traces": digest(items), "perturber": self.run.perturber}

        def work(folder: Path) -> Row:
            rows = map_rows("distort", folder, settings, items, {})
            verdicts = Counter(rewriting["verdict"] for row in rows for rewriting in row["rewritings"])
            if verdicts and not verdicts["usable"]:
                rejected = (folder / ROWS).replace(folder / "rejected.jsonl")  # so that the next run asks again
                raise RunError(f"score.perturber wrote no usable rewriting: {dict(verdicts)}; read them in {rejected}")
            return dict(verdicts)

        return cached(settings.out, "distort", inputs, work)

    def score(self, traces: list[Row], distortions: Stage | None) -> Stage:
        settings = self.run.settings
        items: list[Row] = [item | {"rewritten": {}} for item in _pick(traces, "question", "response")]
        for row in distortions.rows() if distortions else []:
            usable = (rewriting for rewriting in row["rewritings"] if rewriting["verdict"] == "usable")
            items[row["id"]]["rewritten"] = {rewriting["step"]: rewriting["text"] for rewriting in usable}
        inputs = {"version": 1, "model": self.run.model, "traces": digest(items), "seed": settings.seed}
        inputs |= {"draws": settings.score.draws, **settings.model.model_dump(include={"cue", "merged_brace"})}
        return cached(
            settings.out, "score", inputs, lambda to: summarize_scores(map_rows("score", to, settings, items, {}))
        )

    def uncertainty(self, traces: list[Row]) -> Stage:
        settings, items = self.run.settings, _pick(traces, "question", "response")
        inputs = {"version": 1, "model": self.run.model, "traces": digest(items)}
        return cached(
            settings.out, "uncertainty", inputs, lambda to: {"n": len(map_rows("uncertainty", to, settings, items, {}))}
        )

    def search(self, examples: list[Row], search: Search) -> Stage:
        items = [
            problem | {"example": index, "sample": 1 + sample, "few_shot": sample < search.few_shot}
            for index, problem in enumerate(_pick(examples, "question", "gold"))
            for sample in range(search.few_shot + search.zero_shot)
        ]
        cap = self.run.settings.generate.max_tokens
        return self.respond("search", items, cap, search.sampling, exemplars=exemplars(search, examples))

    def dataset(self, examples: list[Row], evidence: dict[str, Stage]) -> Stage:
        """Training rows, from the examples and the stages that the method needs."""
        settings, method = self.run.settings, self.run.settings.method
        if method.prompt_suffix:  # one adapter serves every rate
            settings = settings.model_copy(update={"rate": 0.0})
        items = _pick(examples, "question", "gold", "response")
        inputs = {
            "version": 1,
            "model": self.run.model,
            "examples": digest(items),
            "evidence": {name: stage.folder.name for name, stage in evidence.items()},
            "method": self.run.method,
            "rate": settings.effective_rate,
            "seed": settings.seed,
            "max_length": settings.sft.max_length,
        }

        def work(folder: Path) -> Row:
            write_jsonl(folder / "inputs.jsonl", _with_evidence(items, evidence))
            launch.run_worker("dataset", "one", folder, settings, {})
            (folder / "inputs.jsonl").unlink()
            rows, dropped = read_jsonl(folder / ROWS), read_jsonl(folder / "dropped.jsonl")
            if not rows:
                causes = dict(Counter(row["dropped"] for row in dropped))
                raise RunError(f"every training row was dropped: {causes}; sft.max_length is {inputs['max_length']}")
            return summarize_dataset(rows, dropped)

        return cached(settings.out, "dataset", inputs, work)

    def sft(self, dataset: Stage, examples: int, follow: Callable[[Path], None]) -> Stage:
        """`follow` is called with the stage's folder while it trains."""
        settings, sft = self.run.settings, self.run.settings.sft
        # From the count before any row is dropped, so that every method gets the same number of steps.
        steps = sft.steps or math.ceil(examples * sft.epochs / sft.batch_size)
        inputs = {
            "version": 1,
            "model": self.run.model,
            "dataset": dataset.folder.name,
            "sft": sft.recipe() | {"steps": steps, "epochs": None, "examples": None},
            "seed": settings.seed,
            **settings.model.model_dump(include={"lora_targets", "lora_parameters"}),
        }

        return self._train("sft", inputs, {"dataset": dataset.folder.name, "steps": steps}, follow)

    def grpo(self, follow: Callable[[Path], None]) -> Stage:
        settings, problems = self.run.settings, _pick(self.run.problems.train, "question", "gold")
        inputs = {"version": 1, "model": self.run.model, "problems": digest(problems), "start": self.run.method}
        inputs |= {"grpo": settings.grpo.recipe(), "seed": settings.seed, "draws": settings.score.draws}
        inputs |= settings.model.model_dump(include={"lora_targets", "lora_parameters", "cue", "merged_brace"})
        return self._train("grpo", inputs, {"problems": problems}, follow)

    def evaluate(self, benchmark: str, tuned: Stage | None) -> Stage:
        settings = self.run.settings
        samples = range(settings.evaluate.samples)
        items = [problem | {"sample": sample} for problem in self.run.problems.test[benchmark] for sample in samples]
        suffix = settings.method.suffix(settings.effective_rate) if tuned else ""
        return self.respond("evaluate", items, settings.evaluate.max_tokens, settings.model.sampling, tuned, suffix)

    def export(self, tuned: Stage) -> Stage:
        def work(folder: Path) -> Row:
            launch.run_worker("export", "one", folder, self.run.settings, {"adapter": str(tuned.folder / "adapter")})
            return {}

        return cached(self.run.settings.out, "export", {"version": 1, "sft": tuned.folder.name}, work)

    def _train(self, name: str, inputs: Row, arguments: Row, follow: Callable[[Path], None]) -> Stage:
        def work(folder: Path) -> Row:
            if not (folder / "training.json").exists():  # it is written last, just before the checkpoints go
                launch.run_worker(name, "ranks", folder, self.run.settings, arguments, partial(follow, folder))
            return read_json(folder / "training.json")

        stage = cached(self.run.settings.out, name, inputs, work)
        follow(stage.folder)
        return stage

    def respond(
        self,
        name: str,
        items: list[Row],
        max_tokens: int,
        sampling: Sampling,
        tuned: Stage | None = None,
        suffix: str = "",
        exemplars: list[tuple[str, str]] | None = None,
    ) -> Stage:
        settings = self.run.settings
        request = {
            **self.run.engine,
            "max_tokens": max_tokens,
            "sampling": sampling.model_dump(),
            "seed": settings.seed if sampling.temperature else None,  # greedy output is shared by all seeds
            "suffix": suffix,
            "exemplars": exemplars,
        }
        inputs = {"version": 1, "model": self.run.model, "items": digest(items), "sft": tuned and tuned.folder.name}
        arguments = request | {"adapter": tuned and str(tuned.folder / "adapter")}

        def work(folder: Path) -> Row:
            return summarize_responses(map_rows("generate", folder, settings, items, arguments))

        return cached(settings.out, name, inputs | request, work)


def _pick(rows: list[Row], *keys: str) -> list[Row]:
    return [{key: row[key] for key in keys} for row in rows]


def _grade_traces(traces: list[Row], folder: Path) -> Row:
    write_jsonl(folder / ROWS, rows := graded(traces))
    return summarize_responses(rows)


def _with_evidence(items: list[Row], evidence: dict[str, Stage]) -> list[Row]:
    extras: dict[int, Row] = defaultdict(dict)
    for name, stage in evidence.items():
        for row in stage.rows():
            if name != "samples":
                extras[row["id"]] |= {"skipped": row["skipped"]} if "skipped" in row else {name: row}
            elif row["verdict"] == Verdict.CORRECT:
                extras[row["example"]].setdefault(name, []).append(row["response"])
    return [item | extras[index] for index, item in enumerate(items)]
