"""The stages that a task goes through, and the most that each can cost. A test holds it to the real tasks."""

from dataclasses import dataclass

from train.pipeline.run import Run
from train.pipeline.stages.tune import count_steps
from train.pipeline.tasks.training import Chosen
from train.studies.reprompt import REQUESTS


@dataclass(frozen=True)
class Step:
    stage: str
    work: str
    written: int = 0  # at most this many tokens of responses
    trained: int = 0  # at most this many tokens in training batches, prompts included
    is_base: bool = False


def outline(run: Run, examples: Chosen | None) -> list[Step]:
    """In order, without grading and statistics. `examples` are those of the first round, once they are known."""
    settings, count = run.settings, len(run.problems.train)
    steps = []
    if settings.task == "train":
        for index in range(settings.rounds):
            steps += _round(run, None if index else examples, f"round {index + 1}: " * (settings.rounds > 1))
    elif settings.task == "grpo":
        steps.append(_grpo(run))
    elif settings.task != "evaluate":
        steps += _traces(run, "") + _scoring(run, "")
    if settings.task == "reprompt":
        prompted = [name for name in settings.reprompt.baselines if name in REQUESTS]
        steps += [_responses("generate", f"{name}: up to ", count, settings.generate.max_tokens) for name in prompted]
        steps.append(Step("reprompt", "an early answer from each pruned trace"))
    if settings.task == "steer":
        steps += [Step("directions", "extract the directions")] * (not settings.steer.directions)
        steps.append(Step("steer", "test the directions"))
    return steps + _evaluations(run)


def _traces(run: Run, label: str) -> list[Step]:
    settings = run.settings
    return [_responses("generate", label, len(run.problems.train), settings.generate.max_tokens)] * (
        not settings.traces
    )


def _scoring(run: Run, label: str) -> list[Step]:
    distort = [Step("distort", f"{label}rewrite the steps that have no number")] * bool(run.perturber)
    return [*distort, Step("score", f"{label}score each step")]


def _round(run: Run, known: Chosen | None, label: str) -> list[Step]:
    settings, method, sft = run.settings, run.settings.method, run.settings.sft
    problems = len(run.problems.train)
    matched = known[1] if known else min(problems, sft.examples or problems)
    examples = len(known[0]) if known else problems if method.unfinished else matched
    about = "" if known else "up to "
    steps = _traces(run, label) + (_scoring(run, label) if "scores" in method.needs else [])
    steps += [Step("uncertainty", f"{label}surprisal and entropy")] * ("uncertainty" in method.needs)
    steps += [Step("measure", f"{label}the method's own measurement")] * bool(method.measure)
    if method.search:
        samples = examples * (method.search.few_shot + method.search.zero_shot)
        steps.append(_responses("search", label + about, samples, settings.generate.max_tokens))
    steps.append(Step("dataset", f"{label}{method.name} on {about}{examples:,} examples"))
    updates, length = count_steps(sft, matched), min(sft.max_length, run.policy.context_length)
    work = f"{label}{'' if sft.steps else about}{updates:,} optimiser steps of {sft.batch_size} rows"
    sequences = updates * sft.batch_size * (2 if run.objective else 1)  # a preference is a pair
    return [*steps, Step("sft", f"{work}, each of at most {length:,} tokens", trained=sequences * length)]


def _grpo(run: Run) -> Step:
    grpo, chat = run.settings.grpo, run.policy.chat
    prompt = max(len(chat.encode(chat.prompt(problem.question))) for problem in run.problems.train)
    batch = grpo.prompts * grpo.generations
    work = f"{grpo.steps:,} optimiser steps of {batch} responses, each of at most {grpo.max_tokens:,} tokens"
    return Step("grpo", work, grpo.steps * batch * grpo.max_tokens, grpo.steps * batch * (prompt + grpo.max_tokens))


def _evaluations(run: Run) -> list[Step]:
    settings, steps = run.settings, []
    tuned = bool(settings.trains or settings.model.adapter)
    arms = ["base"] * settings.evaluate.base + ["tuned"] if tuned or settings.evaluate.checkpoint else [settings.arm]
    for benchmark, problems in run.problems.test.items():
        count, cap = len(problems) * settings.evaluate.samples, settings.evaluate.max_tokens
        steps += [_responses("evaluate", f"{arm} on {benchmark}: ", count, cap, arm == "base") for arm in arms]
    if settings.evaluates and tuned and (settings.export or settings.push.model):
        steps.append(Step("export", "merge the adapter into the model"))
    return steps + [Step("rows", "export the training rows")] * bool(settings.export_rows or settings.push.rows)


def _responses(stage: str, label: str, count: int, cap: int, is_base: bool = False) -> Step:
    return Step(stage, f"{label}{count:,} responses of at most {cap:,} tokens", count * cap, is_base=is_base)
