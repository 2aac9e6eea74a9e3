"""The True Thinking Score of every step of a response."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tts.errors import UnscorableTrace
from tts.grading.grade import Verdict, compare
from tts.scoring.cue import Cue
from tts.scoring.early_exit import MAX_ANSWER_TOKENS, early_exit_answers
from tts.scoring.plan import ProbePlan
from tts.scoring.prefix_tree import ROOT
from tts.scoring.probes import Distort, TokenizedTrace, prepare_trace
from tts.scoring.runner import AroundPass, TreeRunner
from tts.scoring.scored import Draw, ScoredTrace, Step
from tts.scoring.shared_prompt import SharedPrompt
from tts.scoring.support import choose_kernels, context_limit
from tts.text.chat import ChatFormat

DEFAULT_CUE = "\nThe final result is \\boxed{"
MAX_STEPS = 10_000


@dataclass(frozen=True)
class _Request:
    trace: TokenizedTrace
    given_answer: str | None


class Scorer:
    """Scores responses with a transformers causal LM, which it leaves as it found it.

    Args:
        chat: how a question becomes a prompt; by default the tokenizer's template around the bare question.
        cue: what makes the model answer early. It ends with an opening brace, which is tokenised with the answer.
        seed: seeds the perturbations, together with the trace and the step's index.
        draws: how many perturbations of each step are averaged.
        merged_brace: count every token that closes the answer, such as `}.`. False counts only the bare brace.
        distort: (question, step) -> a perturbed version of a step that has no number, or None to drop the step.
        pass_tokens: tokens in one pass, which bounds memory; by default 8,192 on a GPU and 2,048 elsewhere.
        attention: "flex", "blocked", or "auto" for the first on GPUs and the second elsewhere.

    Raises:
        UnsupportedModel: the model's probabilities would not be exact.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        chat: ChatFormat | None = None,
        cue: str = DEFAULT_CUE,
        seed: int = 0,
        draws: int = 1,
        merged_brace: bool = True,
        distort: Distort | None = None,
        pass_tokens: int | None = None,
        attention: str = "auto",
    ) -> None:
        if draws < 1 or (pass_tokens is not None and pass_tokens < 1):
            raise ValueError("draws and pass_tokens must be at least 1")
        self.model, self.chat = model, chat or ChatFormat(tokenizer)
        self.cue, self.seed, self.draws, self.merged_brace = cue, seed, draws, merged_brace
        self.pass_tokens = pass_tokens or (8192 if model.device.type == "cuda" else 2048)
        self._distort = distort
        self._cue = Cue(self.chat, cue)
        self.cue_ids = self._cue.ids
        kernels = choose_kernels(model, attention, self.pass_tokens)
        self._shared_prompt = SharedPrompt(model, self.chat, kernels, self.pass_tokens)

    def score(self, question: str, response: str, answer: str | None = None) -> ScoredTrace:
        """Score each step's effect on the model's own early-exit answer, or on `answer` if one is given.

        Raises:
            UnscorableTrace: it is longer than the model's context, or there is no answer to measure.
        """
        [scored] = self.score_many([(question, response)], [answer])
        if isinstance(scored, UnscorableTrace):
            raise scored
        return scored

    def score_many(
        self, traces: Iterable[tuple[str, str]], answers: Sequence[str | None] | None = None, own_answer: bool = False
    ) -> Iterator[ScoredTrace | UnscorableTrace]:
        """Score (question, response) pairs, short ones in shared passes. Yields a result or a refusal for each.

        With `own_answer`, an early exit that disagrees with the response is replaced by the response's answer.
        Use that for training rows, which would otherwise be pruned by their effect on some other answer.
        """
        group: list[_Request] = []
        tokens = 0
        for index, (question, response) in enumerate(traces):
            trace = self.prepare(question, response)
            request = _Request(trace, None if answers is None or answers[index] is None else str(answers[index]))
            refusal, length = self._refusal(request), trace.longest_context - len(self._shared_prompt.ids)
            if group and (refusal or tokens + length > self.pass_tokens):
                yield from self._score_group(group, own_answer)
                group, tokens = [], 0
            if refusal:
                yield refusal
            else:
                group.append(request)
                tokens += length
        if group:
            yield from self._score_group(group, own_answer)

    def prepare(self, question: str, response: str) -> TokenizedTrace:
        """The tokens of a trace's steps and of their perturbations."""
        return prepare_trace(self.chat, question, response, self.seed, self.draws, self._distort)

    def new_runner(self, around_pass: AroundPass | None = None) -> TreeRunner:
        """A prefix tree on this model, for other experiments that share contexts; its `logps` takes plain token ids.

        A long start that all prompts share has already run in it. It is valid until the model changes.
        """
        return self._shared_prompt.new_runner(around_pass)

    def probe_ids(self, answer: str) -> tuple[list[int], list[int]]:
        """(cue ids, target ids) as `answer` is measured. A brace that merges with the answer is in the target."""
        return self._cue.probe_ids(answer)

    def early_exits(self, runner: TreeRunner, tips: Sequence[int], drafts: Sequence[str | None]) -> list[str | None]:
        """The greedy answer when the cue follows each node in `tips`, or None. A draft is a likely answer."""
        return early_exit_answers(runner, self._cue, tips, drafts)

    def _refusal(self, request: _Request) -> UnscorableTrace | None:
        trace, limit = request.trace, context_limit(self.model)
        answer_tokens = len(self._cue.after_bare_brace(request.given_answer or trace.own_answer or ""))
        if request.given_answer is None:
            answer_tokens = max(answer_tokens, MAX_ANSWER_TOKENS)
        needed = trace.longest_context + len(self.cue_ids) + answer_tokens
        if limit and needed > limit:
            return UnscorableTrace("too_long", f"its probes need {needed:,} tokens; the model's context is {limit:,}")
        if tokens := self.chat.control_tokens_in(trace.question):
            return UnscorableTrace(
                "control_token", f"the model would read {tokens[0]} in the question as its own token"
            )
        if len(trace.response.steps) > MAX_STEPS:
            return UnscorableTrace("too_long", f"it has {len(trace.response.steps):,} steps; at most {MAX_STEPS:,}")
        return None

    def _score_group(self, group: list[_Request], own_answer: bool) -> list[ScoredTrace | UnscorableTrace]:
        runner = self.new_runner()
        answers = self._answers(runner, group, own_answer)
        if runner.is_recurrent:
            # Running the trunk again is cheaper than holding every layer's state at each of its steps.
            runner = self.new_runner()
        plans = [
            ProbePlan(runner, request.trace, *self.probe(answer)) if answer else None
            for request, (answer, _) in zip(group, answers, strict=True)
        ]
        predictions = runner.run([read for plan in plans if plan for reads in plan.reads.values() for read in reads])
        results: list[ScoredTrace | UnscorableTrace] = []
        for request, (answer, source), plan in zip(group, answers, plans, strict=True):
            if answer and plan:
                logps = {tip: sum(predictions[read].logp for read in reads) for tip, reads in plan.reads.items()}
                results.append(self._assemble(request.trace, answer, source, plan, logps))
            else:
                results.append(UnscorableTrace("no_answer", "neither the early exit nor the response gives an answer"))
        return results

    def _answers(self, runner: TreeRunner, group: list[_Request], own_answer: bool) -> list[tuple[str | None, str]]:
        """y* and its source, for each request."""
        unknown = [request.trace for request in group if request.given_answer is None]
        tips = [runner.tree.extend(ROOT, trace.intact_ids) for trace in unknown]
        decoded = iter(self.early_exits(runner, tips, [trace.own_answer for trace in unknown]))
        answers: list[tuple[str | None, str]] = []
        for request in group:
            own = request.trace.own_answer
            if request.given_answer is not None:
                answers.append((request.given_answer, "given"))
            elif not (answer := next(decoded)):
                answers.append((own, "response"))
            elif own_answer and own and compare(answer, own) is not Verdict.CORRECT:
                answers.append((own, "overruled"))
            else:
                answers.append((answer, "early_exit"))
        return answers

    def probe(self, answer: str) -> tuple[list[int], list[tuple[int, ...]]]:
        """The cue, and for each position of the target the tokens that count there. The first is the target's own."""
        cue, (*body, last) = self.probe_ids(answer)
        merged = self._cue.closers(last) if self.merged_brace else []
        return cue, [*((token,) for token in body), (last, *merged)]

    def _assemble(
        self, trace: TokenizedTrace, answer: str, source: str, plan: ProbePlan, logps: dict[int, float]
    ) -> ScoredTrace:
        steps = []
        for index, (text, ids) in enumerate(zip(trace.response.steps, trace.response.step_ids, strict=True)):
            draws = []
            for perturbation, tips in zip(trace.perturbations, plan.tips, strict=True):
                a, b, c, d = (logps[tip] for tip in tips[index])
                draws.append(Draw(perturbation.texts[index], (a, b, c, d)))
            steps.append(Step(text, len(ids), tuple(draws)))
        cue, target_start = self._cue.split(answer)
        return ScoredTrace(
            question=trace.question,
            prompt=trace.prompt,
            head=trace.response.head,
            steps=tuple(steps),
            final=trace.response.final,
            cue=cue,
            answer=answer,
            answer_source=source,
            answer_logp=logps[plan.whole],
            prompt_logp=logps[plan.start],
            target_start=target_start,
        )
