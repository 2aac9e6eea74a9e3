"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from train.config.settings import Sampling
from train.decoding.request import Callbacks, Completion, Request
from train.errors import Outgrown, RunError
from train.models.adapters import Adapter
from train.models.policy import Policy

_HYBRID_ROWS = 64  # vLLM will not start with more rows than it has Mamba states for, and its default is up to 1,024
_MAX_STOP_IDS = 128  # vLLM refuses more
_LONGER_PROMPTS = 2048  # tokens of room for those of later stages


class _Engine:
    """vLLM, started for one stage and kept for the later ones of this process."""

    def __init__(self, policy: Policy, length: int) -> None:
        from vllm import LLM

        self._length = min(length + _LONGER_PROMPTS, policy.context_length)
        self._options, self._slots = _model_options(policy), _lora_options(policy.adapter)
        self._loras: dict[Adapter, Any] = {}
        self._scratch = TemporaryDirectory()  # vLLM may read an adapter again at any time
        self.llm = LLM(**{"max_model_len": self._length, **self._slots, **self._options})

    def suits(self, policy: Policy, length: int) -> bool:
        """Whether it has this model, room for so many tokens, and slots for the adapter."""
        fits = not policy.adapter or _lora_options(policy.adapter) == self._slots
        return fits and length <= self._length and _model_options(policy) == self._options

    def lora(self, policy: Policy, prompt_ids: list[int]) -> Any:
        """What a request names the policy's adapter by, or None."""
        from vllm.lora.request import LoRARequest

        if not (adapter := policy.adapter):
            return None
        if adapter not in self._loras:
            number = len(self._loras) + 1
            folder = adapter.copy_to(Path(self._scratch.name, str(number)), policy.config).folder
            self._loras[adapter] = LoRARequest(str(number), number, str(folder))
            _check_adapter_acts(self.llm, self._loras[adapter], prompt_ids)
        return self._loras[adapter]


_engine: _Engine | None = None


def generate(
    policy: Policy, requests: Sequence[Request], sampling: Sampling, cap: int, callbacks: Callbacks
) -> Iterator[Completion]:
    """Run the requests. `engines.generate` describes the arguments."""
    global _engine
    length = min(max(len(request.prompt_ids) for request in requests) + cap, policy.context_length)
    _engine = _engine or _Engine(policy, length)
    if not _engine.suits(policy, length):
        raise Outgrown  # a second start in one process may find the first one's memory still taken
    lora = _engine.lora(policy, requests[0].prompt_ids)
    return _run(_engine.llm.llm_engine, lora, policy.stop_ids, requests, sampling, callbacks)


def _model_options(policy: Policy) -> dict[str, Any]:
    options: dict[str, Any] = {
        "model": policy.settings.model.name,
        "dtype": policy.dtype,
        "tensor_parallel_size": policy.settings.launch.gpus_per_model,
        "generation_config": "vllm",  # or the model's own sampling defaults would apply to this engine only
        **policy.hub_options,
    }
    if "linear_attention" in (getattr(policy.config.get_text_config(), "layer_types", None) or ()):
        options["max_num_seqs"] = _HYBRID_ROWS
    if hasattr(policy.config, "vision_config"):
        options["language_model_only"] = True
    return options | policy.settings.generate.vllm


def _lora_options(adapter: Adapter | None) -> dict[str, Any]:
    if not adapter:
        return {}
    options: dict[str, Any] = {"enable_lora": True, "max_lora_rank": adapter.vllm_rank}
    # By default vLLM gives every layer slots for an adapter, which is slow and large for routed experts.
    if not adapter.config.get("target_parameters"):
        modules = (name.partition(".lora_")[0] for name in adapter.weight_names)
        options["lora_target_modules"] = sorted({module.rpartition(".")[2] for module in modules})
    return options


def sampling_params(request: Request, sampling: Sampling, stop_ids: list[int]) -> Any:
    """The request as vLLM's `SamplingParams`, with as many of its pause tokens as vLLM takes."""
    from vllm import SamplingParams

    if (request.written or request.begun) and sampling.presence_penalty and not request.greedy:
        warnings.warn("vLLM's presence penalty forgets what a response wrote before a pause or a stop", stacklevel=1)
    return SamplingParams(
        temperature=0 if request.greedy else sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k or 0,
        presence_penalty=0 if request.greedy else sampling.presence_penalty,
        seed=request.seed + (len(request.begun) << 32),  # or it would draw the same numbers again
        max_tokens=request.max_tokens - len(request.begun),
        stop_token_ids=[*stop_ids, *sorted(request.pause)][:_MAX_STOP_IDS],
        ignore_eos=True,  # so that our list is the only one
        logprobs=0 if request.greedy else None,
        detokenize=False,
    )


def _run(
    engine: Any, lora: Any, stop_ids: list[int], requests: Sequence[Request], sampling: Sampling, callbacks: Callbacks
) -> Iterator[Completion]:
    """Step by step, where `LLM.generate` would give nothing until all is done and take no request meanwhile."""
    numbers, running = count(), {}

    def add(request: Request) -> None:
        running[name := str(next(numbers))] = request
        prompt = {"prompt_token_ids": [*request.prompt_ids, *request.begun]}
        engine.add_request(name, prompt, sampling_params(request, sampling, stop_ids), lora_request=lora)

    for request in requests:
        add(request)
    while engine.has_unfinished_requests():
        outputs = engine.step()
        callbacks.count_tokens(len(outputs))
        for output in outputs:
            request, written = running[output.request_id], output.outputs[0]
            ids = written.token_ids
            if end := _unlisted_pause(request, ids, stop_ids):
                engine.abort_request([output.request_id])
                ids = ids[:end]
            if request.begun:  # only then, as this copies the whole response at every step
                ids = [*request.begun, *ids]
            if not (end or output.finished):
                callbacks.note(request.key, ids)
                continue
            if not end and written.finish_reason not in ("stop", "length"):  # or it would pass for truncated
                raise RunError(f"vLLM gave up a response, with the reason {written.finish_reason}")
            stopped = ids[-1] in stop_ids
            ids = list(ids[:-1] if stopped else ids)
            logps = [table[token].logprob for token, table in zip(ids, written.logprobs or [], strict=False)]
            completion = Completion(running.pop(output.request_id).key, ids, stopped, logps)
            if following := callbacks.follow(completion):
                add(following)
            else:
                yield completion


def _unlisted_pause(request: Request, ids: Sequence[int], stop_ids: list[int]) -> int | None:
    """The count of `ids` through the first pause token, for a request with more of those than vLLM watches for."""
    if len(stop_ids) + len(request.pause) <= _MAX_STOP_IDS:
        return None
    return next((index + 1 for index, token in enumerate(ids) if token in request.pause), None)


def _check_adapter_acts(llm: Any, lora: Any, prompt_ids: list[int]) -> None:
    """vLLM loads an adapter whose module names it does not know, and then applies none of it."""
    from vllm import SamplingParams

    parameters = SamplingParams(temperature=0, max_tokens=1, logprobs=5, detokenize=False)

    def logprobs(request: Any) -> dict[int, float]:
        # Too short for the prefix cache, which would make two equal models differ by rounding.
        [output] = llm.generate({"prompt_token_ids": prompt_ids[-8:]}, parameters, lora_request=request, use_tqdm=False)
        return {token: entry.logprob for token, entry in output.outputs[0].logprobs[0].items()}

    if logprobs(None) == logprobs(lora):
        raise RunError("under vLLM the adapter does not change the model's logits; use generate.engine=transformers")
