"""Generation through an OpenAI-compatible server's `completions`, from the same prompt tokens as training."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from train.config.settings import Sampling
from train.decoding.request import Callbacks, Completion, Request
from train.decoding.server import KEPT, Client
from train.errors import RunError
from train.models.adapters import Adapter
from train.models.policy import Policy
from train.store.files import Row

_PIECE = 64  # tokens in one call of a request that may pause, since the server writes on past that point
_LOADING_HINT = (
    "an adapter needs a vLLM server that can read `out`, started with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, "
    "--enable-lora and a large enough --max-lora-rank. With another server, export the model and serve that"
)


def generate(
    policy: Policy, requests: Sequence[Request], sampling: Sampling, callbacks: Callbacks
) -> Iterator[Completion]:
    """Run the requests concurrently. `engines.generate` describes the arguments."""
    server, pool = _Server(policy, sampling), ThreadPoolExecutor(policy.settings.generate.server.concurrency)
    with ExitStack() as stack:
        model = stack.enter_context(server.serving(policy.adapter, requests[0])) if policy.adapter else server.base
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        running = {}

        def submit(request: Request) -> None:
            running[pool.submit(server.complete, model, request)] = request

        for request in requests:
            submit(request)
        while running:
            # Those that succeeded come first, so that a failure loses none of them.
            for future in sorted(wait(running, return_when=FIRST_COMPLETED).done, key=lambda f: bool(f.exception())):
                request, (done, goes_on) = running.pop(future), future.result()
                callbacks.count_tokens(len(done.ids) - len(request.begun))
                if goes_on:
                    callbacks.note(request.key, done.ids)
                    submit(replace(request, begun=tuple(done.ids)))
                elif following := callbacks.follow(done):
                    submit(following)
                else:
                    yield done


class _Server:
    def __init__(self, policy: Policy, sampling: Sampling) -> None:
        settings = policy.settings
        self._policy, self._sampling, self._stop_ids = policy, sampling, policy.stop_ids
        chat = policy.chat
        shown = chat.tokenizer.decode(chat.encode(chat.closing), skip_special_tokens=True)
        self._markers_are_special = shown != chat.decode(chat.encode(chat.closing))
        self._client = Client(settings.generate.server, "generate.server")
        self.base = settings.generate.server.model or settings.model.name
        with self._reading():
            served = [model["id"] for model in self._client.send("models").json()["data"]]
        if self.base not in served:  # some servers answer to any name, with whatever model they hold
            raise RunError(f"the server has {served}; if one of those is {self.base}, name it in generate.server.model")

    @contextmanager
    def serving(self, adapter: Adapter, sample: Request) -> Iterator[str]:
        """Have the server load an adapter, check that it acts, and yield its name there."""
        with TemporaryDirectory(prefix=".served-", dir=self._policy.settings.out) as scratch:
            folder, name = adapter.copy_to(Path(scratch).resolve(), self._policy.config).folder, Path(scratch).name
            Path(scratch).chmod(0o755)  # the server may be another user's
            self._client.send("load_lora_adapter", {"lora_name": name, "lora_path": str(folder)}, _LOADING_HINT)
            try:
                probe = Request("", sample.prompt_ids, min(16, sample.max_tokens), 0, greedy=True)
                base, again, tuned = (self.complete(model, probe)[0].logps for model in (self.base, self.base, name))
                noise, effect = (sum(abs(a - b) for a, b in zip(base, own, strict=False)) for own in (again, tuned))
                if effect <= 2 * noise:
                    raise RunError(f"on the server, the adapter {adapter.folder} does not change the model's logits")
                yield name
            finally:
                with suppress(RunError):  # which would hide the cause of a failure
                    self._client.send("unload_lora_adapter", {"lora_name": name})

    def complete(self, model: str, request: Request) -> tuple[Completion, bool]:
        """The request's completion after one more call, and whether it needs another."""
        room = request.max_tokens - len(request.begun)
        asked = min(room, _PIECE) if request.pause and not request.greedy else room
        prompt = [*request.prompt_ids, *request.begun]
        response = self._client.send(
            "completions", self._body(request) | {"model": model, "prompt": prompt, "max_tokens": asked}
        )
        with self._reading():
            reply = response.json()
            choice, read = reply["choices"][0], reply["usage"]["prompt_tokens"]
            (ids, logps), reason = self._tokens(choice, request), choice["finish_reason"]
        if read != len(prompt):
            raise RunError(
                f"the server read {read} tokens of a prompt of {len(prompt)}; it must take token ids as they are"
            )
        if reason not in ("stop", "length") or (reason == "length" and reply["usage"]["completion_tokens"] < asked):
            raise RunError(
                f"the server ended a response early, for the reason {reason}; is its context too short? {KEPT}"
            )
        ids, finished, paused = ids[:room], reason == "stop", False
        for index, token in enumerate(ids):
            if (stops := token in self._stop_ids) or token in request.pause:
                ids, finished, paused = ids[: index + (not stops)], stops, not stops
                break
        done = Completion(request.key, [*request.begun, *ids], finished, logps[: len(ids)])
        return done, not (finished or paused) and asked < room and 0 < len(ids) < room

    def _body(self, request: Request) -> Row:
        """Every sampler is named, since a server has defaults of its own. It ignores the fields that it lacks."""
        sampling = self._sampling
        return {
            "temperature": 0 if request.greedy else sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k or 0,
            "presence_penalty": 0 if request.greedy else sampling.presence_penalty,
            "min_p": 0,
            "repetition_penalty": 1,
            "samplers": ["penalties", "temperature", "top_k", "top_p"],  # llama.cpp would apply the temperature last
            "seed": hash((request.seed, len(request.begun))) % 2**31,
            "stop_token_ids": self._stop_ids,
            "skip_special_tokens": False,
            "return_token_ids": True,
            **({"logprobs": 1} if request.greedy else {}),
        }

    def _tokens(self, choice: Row, request: Request) -> tuple[list[int], list[float]]:
        """The ids that the server wrote if it tells them, as vLLM does, or else those of its text."""
        chat, table = self._policy.chat, choice.get("logprobs") or {}
        entries = table.get("content") or []  # llama.cpp's form
        ids = choice.get("token_ids") or [entry["id"] for entry in entries]
        if not ids:
            ids = chat.encode(choice["text"])
            if self._markers_are_special and choice["finish_reason"] == "stop" and not set(ids) & set(self._stop_ids):
                raise RunError("the server hides special tokens, such as the thinking's end; give llama.cpp --special")
        logps = table.get("token_logprobs") or [entry["logprob"] for entry in entries]
        if request.greedy and len(logps) < len(ids):
            raise RunError("the server gives no log-probabilities, which this decoder and the check of an adapter need")
        return ids, logps

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RunError(f"generate.server.url answered with something that is not OpenAI's format. {KEPT}") from None
