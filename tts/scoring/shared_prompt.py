"""Run the start that all prompts share, such as a long system prompt, once for as long as the model stays the same."""

import os
from typing import Any

from tts.scoring.attention import KernelFactory
from tts.scoring.reference import token_logps
from tts.scoring.runner import AroundPass, TreeRunner
from tts.text.chat import ChatFormat

MIN_TOKENS = 64  # fewer cost about as much as the check that the model is unchanged


class SharedPrompt:
    """Makes runners in which that start has already run."""

    def __init__(self, model: Any, chat: ChatFormat, kernels: KernelFactory, pass_tokens: int) -> None:
        ids = list(os.path.commonprefix([chat.encode(chat.prompt(question)) for question in ("A", "1")]))  # noqa: RUF071
        self.ids = ids if len(ids) >= MIN_TOKENS else []
        self._model, self._empty = model, TreeRunner(model, kernels, pass_tokens)
        self._primed = self._empty
        self._primed_for: list[float] = []

    def new_runner(self, around_pass: AroundPass | None = None) -> TreeRunner:
        """A runner of its own for the caller. `around_pass` does not act on the shared start."""
        if self.ids and (fingerprint := self._fingerprint()) != self._primed_for:
            self._primed, self._primed_for = self._empty.primed(self.ids), fingerprint
        return self._primed.fork(around_pass)

    def _fingerprint(self) -> list[float]:
        # Switching an adapter or writing to `.data` shows only in outputs; editing an idle expert, only in versions.
        versions = [weight._version for weight in self._model.parameters() if not weight.is_inference()]
        return [*token_logps(self._model, self.ids[-4:], self.ids[:4]).tolist(), *versions]
