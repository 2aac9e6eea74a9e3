"""The token sequences that a trace's probes are made of."""

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass

from tts.text.chat import ChatFormat
from tts.text.perturb import needs_distortion, perturb
from tts.text.responses import final_answer
from tts.text.tokens import TokenizedResponse, encode_in_context, tokenize_response

Distort = Callable[[str, str], str | None]  # from a question and a step without its surrounding whitespace


@dataclass(frozen=True)
class Perturbation:
    """One perturbed version of every step, used both as s' and inside each later C'."""

    texts: list[str]  # "" where the step is dropped
    step_ids: list[list[int]]  # s': empty where the step is dropped
    context_ids: list[list[int]]  # inside C', where a dropped step stays


@dataclass(frozen=True)
class TokenizedTrace:
    """A question and its response as tokens, with the perturbations of each draw."""

    question: str
    prompt: str
    prompt_ids: list[int]
    response: TokenizedResponse
    own_answer: str | None
    perturbations: list[Perturbation]

    @property
    def intact_ids(self) -> list[int]:
        """The prompt and the whole reasoning."""
        return self.prompt_ids + [token for step in self.response.step_ids for token in step]

    @property
    def longest_context(self) -> int:
        """An upper bound on the tokens before the cue, in any probe."""
        versions = zip(self.response.step_ids, *(draw.context_ids for draw in self.perturbations), strict=True)
        return len(self.prompt_ids) + sum(max(map(len, step)) for step in versions)


def prepare_trace(
    chat: ChatFormat, question: str, response: str, seed: int, draws: int, distort: Distort | None
) -> TokenizedTrace:
    """Tokenise a response, and perturb each of its steps `draws` times."""
    prompt = chat.prompt(question)
    tokenized = tokenize_response(chat, response)
    # Seeded by content, so that scores do not depend on order, batching, sharding or who wrote the opening tag.
    content = hashlib.sha256(repr((question, "".join(tokenized.steps).strip())).encode()).hexdigest()
    distorted = [_distorted(question, step, distort) for step in tokenized.steps]
    return TokenizedTrace(
        question=question,
        prompt=prompt + tokenized.opening,
        prompt_ids=chat.encode(prompt) + tokenized.opening_ids,
        response=tokenized,
        own_answer=final_answer(response, chat.own_markers),
        perturbations=[_perturbation(chat, tokenized, distorted, f"{seed}/{content}/{draw}") for draw in range(draws)],
    )


def _distorted(question: str, step: str, distort: Distort | None) -> str:
    content = step.strip()
    rewritten = distort(question, content) if distort and needs_distortion(step) else None
    return step.replace(content, rewritten, 1) if rewritten else ""


def _perturbation(chat: ChatFormat, response: TokenizedResponse, distorted: list[str], seed: str) -> Perturbation:
    texts = [perturb(step, random.Random(f"{seed}/{i}")) or distorted[i] for i, step in enumerate(response.steps)]
    context = [text or step for text, step in zip(texts, response.steps, strict=True)]
    encoded = encode_in_context(chat, [response.opening, *context, response.final[:100]])[1:-1]
    step_ids = [ids if text else [] for text, ids in zip(texts, encoded, strict=True)]
    return Perturbation(texts, step_ids, [ids or own for ids, own in zip(step_ids, response.step_ids, strict=True)])
