"""TTS as a reward for TRL's GRPOTrainer. docs/reward.md explains the formula and what it cannot prevent."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tts.errors import UnsupportedModel
from tts.grading.grade import is_correct
from tts.scoring.scored import ScoredTrace
from tts.scoring.scorer import Scorer
from tts.text.chat import ChatFormat
from tts.text.links import read_terms
from tts.text.markers import GivenMarkers, find_markers
from tts.text.mentions import numbers_in, states_answer
from tts.text.responses import Parts, final_answer, join_response

NO_CREDIT, FULL_CREDIT = 0.05, 0.25  # TTS; filler moves the answer's probability by a few hundredths
CREDITED_TOKENS = 12  # the most that one step earns, so that stretching a step that matters gains nothing
RUN_ON_TOKENS = 32  # beyond this a step's credit shrinks, so that merging steps loses

Grade = Callable[[str, Any], bool]


@dataclass(frozen=True)
class Rollout:
    prompt: str  # rendered, and without an opening think tag
    response: str  # with that tag, whether the prompt or the model wrote it
    tokens: int
    finished: bool
    correct: bool


class RolloutReader:
    """Reads the arguments that GRPOTrainer gives a reward, for chat and plain prompts alike."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        template_kwargs: Mapping[str, Any] | None = None,
        markers: GivenMarkers = None,
        grade: Grade | None = None,
    ) -> None:
        self._chat = ChatFormat(tokenizer, template_kwargs=template_kwargs or {}, markers=markers)
        self.markers = self._chat.own_markers
        self._grade = grade or (lambda response, gold: is_correct(response, gold, self.markers))
        declared = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self._stop_ids = {self._chat.end_token_id, tokenizer.eos_token_id}
        self._stop_ids.update(declared if isinstance(declared, list) else [declared])

    def read(
        self, prompts: Sequence[Any], completions: Sequence[Any], ids: Sequence[list[int]] | None, golds: Sequence[Any]
    ) -> list[Rollout]:
        each_ids: Sequence[list[int] | None] = [None] * len(prompts) if ids is None else ids
        rollouts = list(map(self._rollout, prompts, completions, each_ids, golds))
        if not any(rollout.finished for rollout in rollouts):
            warnings.warn(
                "every completion hit the token cap, so all rewards are 0 and there is no gradient; raise "
                "max_completion_length (grpo.max_tokens in a recipe)",
                stacklevel=3,
            )
        return rollouts

    def _rollout(self, prompt: Any, completion: Any, ids: list[int] | None, gold: Any) -> Rollout:
        finished = ids is None or (bool(ids) and ids[-1] in self._stop_ids)
        # From the ids where there are any: TRL's text lacks think tags that are special tokens.
        text = _text(completion) if ids is None else self._chat.decode(ids[:-1] if finished else ids)
        prompt = prompt if isinstance(prompt, str) else self._chat.render(list(prompt))
        markers = find_markers(prompt.rstrip().rpartition("\n")[2], self.markers)
        if markers and prompt.rstrip().endswith(markers.open):
            prompt, tag, space = prompt.rpartition(markers.open)
            text = text if text.lstrip().startswith(tag) else tag + space + text
        correct = finished and self._grade(text, gold)
        return Rollout(prompt, text, len(self._chat.encode(text)), finished, correct)


class _Verbatim(ChatFormat):
    """For prompts that are already rendered."""

    def prompt(self, question: str, suffix: str = "") -> str:
        return question

    def control_tokens_in(self, text: str) -> list[str]:
        return []  # they are the template's

    def opening(self, parts: Parts) -> str:
        return parts.head


class TTSReward:
    """0 for a wrong, empty or unfinished completion; else 1 plus the share of its tokens that earn credit.

    The gold is the dataset column `answer`. The model is left as it was found.

    Args:
        model: the model given to the trainer, before or after PEFT wraps it; or any other model to score with.
        use_adapter: False scores with the frozen base, by switching the model's PEFT adapter off meanwhile.
        template_kwargs: GRPOConfig's `chat_template_kwargs`, if it has any.
        markers: the text that opens and closes the reasoning, where the template does not show it.
        grade: called with a completion and its cell of `answer`, in place of our grader.
        scorer_options: for `Scorer`, such as `cue` or `pass_tokens`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        use_adapter: bool = True,
        template_kwargs: Mapping[str, Any] | None = None,
        markers: GivenMarkers = None,
        grade: Grade | None = None,
        **scorer_options: Any,
    ) -> None:
        _refuse_partitioned(model)
        self.__name__ = "tts"  # its name in TRL's logs
        self._model, self._use_adapter = model, use_adapter
        self._reader = RolloutReader(model, tokenizer, template_kwargs, markers, grade)
        chat = _Verbatim(tokenizer, markers=self._reader.markers)
        self._options = {"tokenizer": tokenizer, "chat": chat} | scorer_options
        self._scorer: Scorer | None = None

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        answer: Sequence[Any],
        completion_ids: Sequence[list[int]] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        **_: Any,
    ) -> list[float]:
        _refuse_partitioned(self._model)
        start = time.perf_counter()
        rollouts = self._reader.read(prompts, completions, completion_ids, answer)
        correct = list(dict.fromkeys(rollout for rollout in rollouts if rollout.correct))
        scored = self._score(correct)
        # The 1 is the answer's own credit: with it, padding lowers the reward even where no step matters.
        useful = {r: (1 + (credit(scored[r]) if r in scored else 0)) / (1 + r.tokens) for r in correct}
        if log_metric:  # the same names on every rank, since TRL gathers each
            steps = [step for trace in scored.values() for step in trace.steps]
            log_metric("tts/correct", fmean(rollout.correct for rollout in rollouts))
            log_metric("tts/useful", _mean(list(useful.values())))
            log_metric("tts/decorative", _mean([step.decorative for step in steps]))
            log_metric("tts/unscorable", len(correct) - len(scored))
            log_metric("tts/seconds", time.perf_counter() - start)
        return [1 + useful[rollout] if rollout.correct else 0.0 for rollout in rollouts]

    def _score(self, rollouts: list[Rollout]) -> dict[Rollout, ScoredTrace]:
        """Together, so that a group's prompt runs once. One that is too long for the model earns no credit."""
        with nullcontext() if self._use_adapter else _without_adapter(self._model):
            # Not before now: the trainer moves the model to its device after the reward is made.
            self._scorer = self._scorer or Scorer(self._model, **self._options)
            answers = [final_answer(rollout.response, self._reader.markers) for rollout in rollouts]
            results = self._scorer.score_many([(rollout.prompt, rollout.response) for rollout in rollouts], answers)
            return {r: scored for r, scored in zip(rollouts, results, strict=True) if isinstance(scored, ScoredTrace)}


def credit(scored: ScoredTrace) -> float:
    """The tokens of the steps that matter. Repeats earn nothing; nor does saying the answer, or what follows it."""
    total, seen = 0.0, set()
    for step in scored.steps:
        words, answers = tuple(step.text.lower().split()), states_answer(step.text, scored.answer)
        results = read_terms(step.text).produced
        only_says_it = answers and not results and numbers_in(step.text) <= numbers_in(scored.answer)
        if words not in seen and not only_says_it:
            weight = min(1.0, max(0.0, (step.tts - NO_CREDIT) / (FULL_CREDIT - NO_CREDIT)))
            # Merging steps pools their effects in one score, so their results share it.
            share = RUN_ON_TOKENS / max(step.tokens, RUN_ON_TOKENS) / max(1, len(results))
            total += weight * share * min(step.tokens, CREDITED_TOKENS)
        seen.add(words)
        # A number of the question may equal the answer, and a step that only uses it has not answered.
        if answers and (only_says_it or not states_answer(scored.question, scored.answer) or scored.answer in results):
            break
    return total


def _text(completion: Any) -> str:
    if isinstance(completion, str):
        return completion
    content, reasoning = completion[-1].get("content") or "", completion[-1].get("reasoning_content")
    return join_response(reasoning, content) if reasoning else content


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else float("nan")  # which TRL leaves out of its averages


def _refuse_partitioned(model: Any) -> None:
    if any(hasattr(weight, "ds_id") for weight in model.parameters()):
        raise UnsupportedModel("under ZeRO-3, ranks that score unequal numbers of steps would hang; use ZeRO-2")


@contextmanager
def _without_adapter(model: Any) -> Iterator[None]:
    layers = [module for module in model.modules() if getattr(module, "_disable_adapters", True) is False]
    if not layers:
        raise ValueError("use_adapter=False needs a PEFT adapter; without one, pass a frozen copy of the model")
    # PEFT's own switch also rewrites requires_grad, under an optimiser that is in the middle of training.
    try:
        for layer in layers:
            layer._disable_adapters = True
        yield
    finally:
        for layer in layers:
            layer._disable_adapters = False
