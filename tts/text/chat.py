"""Chat formats: how a question becomes a prompt, and a response this model's own text.

A model's template renders the generation prompt only. Templates rewrite past assistant turns (R1-Distill's
deletes the reasoning), so training text is always that prompt followed by the response as it was written.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

from tts.text.markers import HARMONY, GivenMarkers, Markers, as_markers, find_markers, without_end_tokens
from tts.text.responses import Parts, is_thinking, split_response, visible_text

# gpt-oss's template prints today's date, which would change the prompt between the stages of one run.
_TODAY = re.compile(r"""strftime_now\((["'][^"']*["'])\)""")
_TEMPLATE_DATE = date(2025, 8, 5)
_SWITCHES = {"enable_thinking": (True, False), "thinking": (True, False), "thinking_budget": (-1, 0)}  # on, off


@dataclass(frozen=True)
class ChatFormat:
    """The one source of prompts, so that generation, scoring, training and evaluation see the same ids."""

    tokenizer: Any
    system: str | None = None
    instruction: str = ""  # appended to each question, on a line of its own
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    markers: GivenMarkers = None  # (opening, closing) text of the reasoning; None finds them from the template
    prefill: str = ""  # ends each prompt, as if the model had begun its turn with it

    def __post_init__(self) -> None:
        as_markers(self.markers)

    def prompt(self, question: str, suffix: str = "") -> str:
        """All the text that the model sees before its response."""
        return self.render([{"role": "user", "content": self._request(question) + suffix}])

    def few_shot_prompt(self, question: str, exemplars: Sequence[tuple[str, str]]) -> str:
        """A prompt that shows (question, response) pairs first, with their reasoning visible."""
        if not self.thinks:
            turns = []
            for asked, response in exemplars:
                turns.append({"role": "user", "content": self._request(asked)})
                turns.append({"role": "assistant", "content": self._shown(response, "{}\n{}")})
            return self.render([*turns, {"role": "user", "content": self._request(question)}])
        # Thinking templates strip the reasoning from earlier turns, so the exemplars go into the question.
        shown = [
            f"Problem: {asked}\n" + self._shown(response, "Thinking: {}\nAnswer: {}") for asked, response in exemplars
        ]
        return self.prompt("\n\n".join(["Think as briefly as these examples do.", *shown, f"Problem: {question}"]))

    def encode(self, text: str) -> list[int]:
        """Token ids with nothing added: a rendered prompt already holds the start token."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, ids: Sequence[int]) -> str:
        """Text with its special tokens, since markers are special tokens in some vocabularies."""
        return str(self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def control_tokens_in(self, text: str) -> list[str]:
        """The pieces of `text` that the model would read as its template's tokens, not as text."""
        return [token for token in self._control_tokens if token in text]

    def split(self, response: str) -> Parts:
        """A response of this model or of any known family, split around its reasoning."""
        return split_response(response, self.own_markers)

    def opening(self, parts: Parts) -> str:
        """What this model sees between its prompt and the reasoning: its own tag, once, whoever wrote the response."""
        own = self.own_markers if self.thinks else None
        if own is None:
            # Where the template shows no markers, the response's may yet be this model's own.
            return "" if parts.markers and self.own_markers else parts.head
        if parts.markers not in (None, own):
            return "" if self.opens_thinking else own.opening
        if self.opens_thinking:
            return parts.head.partition(own.open)[2].lstrip() if own.open in parts.head else parts.head
        if own.open in parts.head:
            return parts.head
        if own == HARMONY:
            return own.opening
        if own.close in parts.head:
            return own.open + parts.head
        return own.opening if parts.tagged else parts.head

    def completion(self, response: str) -> str:
        """`response` as this model would write it after its prompt, with no end token. Its own come back unchanged."""
        parts = self.split(without_end_tokens(response, self._end_tokens))
        own, opening = self.own_markers if self.thinks else None, self.opening(parts)
        if parts.markers == own and (own is None or parts.tagged or own.close in parts.head):
            return opening + parts.reasoning + parts.final
        answer = self._answer(parts)
        if own is None:
            gap = "\n\n" if parts.tagged else _gap(parts)
            return (parts.reasoning.rstrip() + gap + answer).strip()
        if parts.markers is None and not self._must_think:
            return opening + parts.reasoning + parts.final
        opening = opening if self.opens_thinking else own.opening
        if parts.tagged and not parts.final:
            return opening + parts.reasoning
        reasoning = parts.reasoning.rstrip() if own.before_close else parts.reasoning
        return opening + reasoning + own.closing + answer + own.ending

    def with_opening_tag(self, generated: str) -> str:
        """Generated text with the tag that the prompt held, so that unfinished thinking shows as unfinished."""
        return self.own_markers.opening + generated if self.own_markers and self.opens_thinking else generated

    def is_thinking(self, generated: str) -> bool:
        """Whether a block is open after the prompt and `generated`. It is not before the model has opened one."""
        return is_thinking(self.with_opening_tag(generated), self.own_markers)

    def visible(self, generated: str) -> str:
        """The part of `generated` that follows the thinking, without markers; "" while it is still thinking."""
        return visible_text(without_end_tokens(self.with_opening_tag(generated), self._end_tokens), self.own_markers)

    def as_author_of(self, responses: Sequence[str]) -> "ChatFormat":
        """The format with the markers that most of this model's own responses use, if its template shows none."""
        used = Counter(map(find_markers, responses)).most_common(1)
        return self if self.own_markers or not used else replace(self, markers=used[0][0])

    def without_thinking(self) -> "ChatFormat":
        """The format whose prompt switches thinking off: by the template's switch, or else by a closed block."""
        if self.own_markers is None or not self.thinks:
            return self
        # A switch may remove the very text that showed the markers.
        chat = replace(self._switched(on=False), markers=self.own_markers)
        if not chat.thinks:
            return chat
        opening = "" if chat.opens_thinking else self.own_markers.opening
        return replace(chat, prefill=chat.prefill + opening + self.own_markers.closing)

    @property
    def closing(self) -> str:
        """The text that ends the thinking and leads to the answer, as this model writes it; "" if it never thinks."""
        return self.own_markers.closing if self.own_markers else ""

    @cached_property
    def own_markers(self) -> Markers | None:
        """Those given, or else those that the template, the system prompt or the instruction shows."""
        return (
            as_markers(self.markers)
            or find_markers(self.prompt("?"))
            or find_markers(self._template)
            or self._markers_around_past_reasoning()
        )

    @cached_property
    def opens_thinking(self) -> bool:
        """Whether the prompt holds the opening tag, so that a response starts inside the block."""
        return self.own_markers is not None and self.prompt("?").rstrip().endswith(self.own_markers.open)

    @cached_property
    def thinks(self) -> bool:
        """Whether responses are expected to hold a block of reasoning."""
        if self.own_markers is None or self.opens_thinking:
            return self.opens_thinking
        prompt = self.prompt("?")
        closed = prompt.rstrip().endswith((self.own_markers.close, self.closing.strip()))
        return not closed and not (self._has_switch and prompt == self._switched(on=False).prompt("?"))

    @cached_property
    def end_token_id(self) -> int:
        """The token that ends the assistant's turn, which is not always the tokenizer's EOS."""
        if self._template:
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "MARKER"}]
            after = self.render(turns, generation_prompt=False).rpartition("MARKER")[2].strip()
            for token in self.encode(after)[:1]:
                if token in self.tokenizer.added_tokens_decoder:
                    return token
        if self.tokenizer.eos_token_id is None:
            raise ValueError("the tokenizer has no end token")
        return int(self.tokenizer.eos_token_id)

    @cached_property
    def _template(self) -> str:
        template = self.tokenizer.get_chat_template() if self.tokenizer.chat_template else ""
        return _TODAY.sub(lambda call: _TEMPLATE_DATE.strftime(call[1]), template)

    @cached_property
    def _must_think(self) -> bool:
        """A template may name markers only to strip them from past turns, so that alone does not prove it."""
        shown = find_markers(self.prompt("?")) is not None
        return shown or self.opens_thinking or self._has_switch or bool(self.markers) or self.own_markers == HARMONY

    @cached_property
    def _has_switch(self) -> bool:
        return self._switched(on=True).prompt("?") != self._switched(on=False).prompt("?")

    def _switched(self, on: bool) -> "ChatFormat":
        named = {key: pair[not on] for key, pair in _SWITCHES.items() if re.search(rf"\b{key}\b", self._template)}
        return replace(self, template_kwargs={**self.template_kwargs, **named})

    def _markers_around_past_reasoning(self) -> Markers | None:
        """For tags of no known shape: what the template writes around a turn's `reasoning_content`."""
        if "reasoning_content" not in self._template:
            return None
        asked = {"role": "user", "content": self._request("?")}
        answered = {"role": "assistant", "reasoning_content": "REASONING", "content": "MARKER"}
        turn = self.render([asked, answered], generation_prompt=False)
        found = re.search(r"(\S+\s*)REASONING(\s*\S.*)MARKER", turn, re.DOTALL)
        if found is None:
            return None
        # Where the prompt holds the tag, it is the prompt's last word.
        written = turn[: found.end(1)].removeprefix(self.prompt("?"))
        return as_markers((written if 0 < len(written) < len(found[1]) else found[1], found[2]))

    @cached_property
    def _control_tokens(self) -> list[str]:
        tags = (self.own_markers.open, self.own_markers.close) if self.own_markers else ()
        prompt = self.prompt("?")
        # Some vocabularies add ordinary text too, such as runs of newlines and HTML tags.
        return [
            token.content
            for token in self.tokenizer.added_tokens_decoder.values()
            if token.special or token.content in tags or (token.content[0] in "<[" and token.content in prompt)
        ]

    @cached_property
    def _end_tokens(self) -> list[str]:
        tokens = (self.decode([self.end_token_id]), self.tokenizer.eos_token, self.tokenizer.pad_token)
        return [token for token in tokens if token in self._control_tokens]

    def _answer(self, parts: Parts) -> str:
        if parts.markers is None:
            return without_end_tokens(parts.final).strip()
        return visible_text(parts.final if parts.tagged else parts.markers.closing + parts.final, parts.markers)

    def _shown(self, response: str, layout: str) -> str:
        parts = self.split(response)
        return layout.format(parts.reasoning.strip(), self._answer(parts)).strip()

    def _request(self, question: str) -> str:
        return f"{question}\n{self.instruction}" if self.instruction else question

    def render(self, turns: list[dict[str, str]], generation_prompt: bool = True) -> str:
        """A conversation as text, after the system prompt."""
        messages = [{"role": "system", "content": self.system}, *turns] if self.system else turns
        prefill = self.prefill if generation_prompt else ""
        if not self._template:
            text = (self.tokenizer.bos_token or "") + "".join(f"{message['content']}\n" for message in messages)
            return text + prefill
        options = {"chat_template": self._template, **self.template_kwargs}
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=generation_prompt, **options
        )
        return str(text) + prefill


def _gap(parts: Parts) -> str:
    """The whitespace between the reasoning and the final part."""
    return parts.reasoning[len(parts.reasoning.rstrip()) :] + parts.final.removesuffix(parts.final.lstrip())
