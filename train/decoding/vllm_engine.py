"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from train.config.settings import Sampling
from train.decoding.request import Callbacks, Completion, Request
from train.errors import RunError
from train.models.adapters import Adapter
from train.models.policy import Policy

_HYBRID_ROWS = 64  # vLLM will not start with more rows than it has Mamba states for, and its default is up to 1,024
_MAX_STOP_IDS = 128  # vLLM refuses more


def generate(
    policy: Policy, requests: Sequence[Request], sampling: Sampling, cap: int, callbacks: Callbacks
) -> Iterator[Completion]:
    """Start vLLM, and run the requests. `engines.generate` describes the arguments."""
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    longest = min(max(len(request.prompt_ids) for request in requests) + cap, policy.context_length)
    with TemporaryDirectory() as scratch:  # vLLM may read an adapter again at any time
        options, lora = _model_options(policy, longest), None
        if policy.adapter:
            options |= _lora_options(policy.adapter.copy_to(Path(scratch), policy.config))
            lora = LoRARequest("1", 1, scratch)
        llm = LLM(policy.settings.model.name, **options | policy.settings.generate.vllm)
        if lora:
            _check_adapter_acts(llm, lora, requests[0].prompt_ids)
        yield from _run(llm.llm_engine, lora, policy.stop_ids, requests, sampling, callbacks)


def _model_options(policy: Policy, longest: int) -> dict[str, Any]:
    options: dict[str, Any] = {
        "dtype": policy.dtype,
        "tensor_parallel_size": policy.settings.launch.gpus_per_model,
        "max_model_len": longest,
        "generation_config": "vllm",  # or the model's own sampling defaults would apply to this engine only
        **policy.hub_options,
    }
    if "linear_attention" in (getattr(policy.config.get_text_config(), "layer_types", None) or ()):
        options["max_num_seqs"] = _HYBRID_ROWS
    if hasattr(policy.config, "vision_config"):
        options["language_model_only"] = True
    return options


def _lora_options(adapter: Adapter) -> dict[str, Any]:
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
