"""A decoder is a generator function `(Task) -> Dialogue`: it yields requests, is sent their completions, and returns
the reply. Either engine runs many such dialogues in one batch.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from train.decoding.journal import Journal
from train.decoding.request import Completion, Follow, Request
from train.errors import RunError
from tts import ChatFormat


@dataclass(frozen=True)
class Task:
    """One response to write."""

    chat: ChatFormat
    question: str
    suffix: str  # follows the question in the prompt
    exemplars: list[tuple[str, str]] | None
    cap: int  # on all the tokens that the response costs
    context_length: int
    cue: str
    options: Mapping[str, Any]  # the decoder's own
    seed: int

    def prompt_ids(self) -> list[int]:
        chat, question = self.chat, self.question
        ids = chat.encode(
            chat.few_shot_prompt(question, self.exemplars) if self.exemplars else chat.prompt(question, self.suffix)
        )
        if len(ids) >= self.context_length:
            lengths = f"{len(ids):,} tokens; the model's context is {self.context_length:,}"
            raise RunError(f"a prompt has {lengths}: {question[:80]}")
        return ids

    def ask(self, ids: list[int], max_tokens: int, **options: Any) -> Request:
        """A request to continue `ids`, which start with the same prompt throughout a dialogue."""
        return Request("", ids, min(max_tokens, self.context_length - len(ids)), self.seed, **options)


@dataclass(frozen=True)
class Reply:
    ids: list[int]
    finished: bool
    discarded: int = 0  # tokens that were spent and are not in `ids`
    chat: ChatFormat | None = None  # if not the task's


Dialogue = Generator[Request, Completion, Reply]
Engine = Callable[[list[Request], Follow], Iterator[Completion]]


def converse(
    engine: Engine, dialogues: Mapping[str, Dialogue], journal: Journal | None = None
) -> Iterator[tuple[str, Reply]]:
    """Yield each dialogue's key and reply as it ends."""
    replies: dict[str, Reply] = {}
    turns = dict.fromkeys(dialogues, 0)
    first = {key: replace(next(dialogue), key=key) for key, dialogue in dialogues.items()}

    def follow(done: Completion) -> Request | None:
        if journal:
            journal.ended(done)
        try:
            request = dialogues[done.key].send(done)
            while request.max_tokens < 1:  # the cap or the context is used up
                request = dialogues[done.key].send(Completion(done.key, [], finished=False))
        except StopIteration as end:
            replies[done.key] = end.value
            return None
        turns[done.key] += 1
        written = len(request.prompt_ids) - len(first[done.key].prompt_ids)
        request = replace(request, key=done.key, seed=request.seed + turns[done.key], written=written)
        if journal:
            journal.note(done.key, done.ids[:-1], least=1)  # so that the dialogue takes the same turn again
        return journal.resume(request) if journal else request

    for done in engine([journal.resume(request) if journal else request for request in first.values()], follow):
        yield done.key, replies.pop(done.key)
