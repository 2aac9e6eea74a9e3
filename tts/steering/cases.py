"""The cases of the paper's steering tests (section 5), found in one scored trace."""

from dataclasses import dataclass
from itertools import groupby

from tts.grading.grade import Verdict, compare
from tts.scoring.prefix_tree import ROOT
from tts.scoring.probes import TokenizedTrace
from tts.scoring.scored import ScoredTrace
from tts.scoring.scorer import Scorer
from tts.text.taxonomy import step_type

ENGAGEMENT, DISENGAGEMENT, SELF_VERIFICATION = TESTS = ("engagement", "disengagement", "self_verification")


@dataclass(frozen=True)
class Case:
    """Engagement: the answer is right despite a perturbed step; steering along the direction should break it.
    Disengagement: a perturbed step makes a right answer wrong; steering against the direction should mend it.
    Self-verification: a decorative check fails to repair a perturbed context; steering along it should.
    """

    test: str
    index: int  # of the step, or the first of the check
    context: list[int]
    step: list[int]


def is_right(answer: str | None, gold: str) -> bool:
    """Whether an early exit gave an answer, and one that equals `gold`."""
    return answer is not None and compare(answer, gold) is Verdict.CORRECT


def find_cases(scorer: Scorer, scored: ScoredTrace, gold: str) -> list[Case]:
    """`scorer` has the seed that `scored` was made with, so that the perturbations are the same."""
    trace = scorer.prepare(scored.question, scored.response)
    steps, perturbation = trace.response.step_ids, trace.perturbations[0]
    runner = scorer.new_runner()
    tree = runner.tree
    intact = [tree.extend(ROOT, trace.prompt_ids)]
    for step in steps:
        intact.append(tree.extend(intact[-1], step))
    # A step that is perturbed by dropping it has no tokens to steer.
    changed = [index for index, step in enumerate(perturbation.step_ids) if step]
    checks = [_check_case(trace, span) for span in _decorative_checks(scored)]
    tips = [tree.extend(intact[index], step) for index in changed for step in ([], perturbation.step_ids[index])]
    tips += [tree.extend(ROOT, case.context + case.step) for case in checks]
    answers = scorer.early_exits(runner, tips, [gold] * len(tips))
    right = (is_right(answer, gold) for answer in answers)
    cases = []
    for index in changed:
        before, after = next(right), next(right)
        if before:
            context = trace.prompt_ids + _joined(steps[:index])
            cases.append(Case(ENGAGEMENT if after else DISENGAGEMENT, index, context, perturbation.step_ids[index]))
    return cases + [case for case in checks if not next(right)]


def _decorative_checks(scored: ScoredTrace) -> list[range]:
    """Each run of decorative steps, from its first verification step on."""
    spans = []
    for decorative, run in groupby(range(len(scored.steps)), key=lambda index: scored.steps[index].decorative):
        indices = list(run)
        starts = [index for index in indices if step_type(scored.steps[index].text) == "verification"]
        if decorative and starts and any(step.perturbed for step in scored.steps[: starts[0]]):
            spans.append(range(starts[0], indices[-1] + 1))
    return spans


def _check_case(trace: TokenizedTrace, span: range) -> Case:
    context = trace.prompt_ids + _joined(trace.perturbations[0].context_ids[: span.start])
    return Case(SELF_VERIFICATION, span.start, context, _joined(trace.response.step_ids[span.start : span.stop]))


def _joined(steps: list[list[int]]) -> list[int]:
    return [token for step in steps for token in step]
