"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from train.config.settings import Sampling
from train.decoding.request import Completion, Follow, Note, Request
from train.errors import RunError
from train.models.adapters import Adapter
from train.models.policy import Policy

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM has kernels for
_ADAPTERS_IN_A_BATCH = 8  # each takes GPU memory; requests for further ones wait
_HYBRID_ROWS = 64  # vLLM will not start with more rows than it has Mamba states for, and its default is up to 1,024
_MAX_STOP_IDS = 128  # vLLM refuses more


def generate(
    policy: Policy,
    requests: Sequence[Request],
    sampling: Sampling,
    cap: int,
    follow: Follow,
    count_tokens: Callable[[int], object],
    note: Note,
    adapters: Mapping[str, Adapter],
) -> Iterator[Completion]:
    """Start vLLM once for all the adapters, and run the requests. `engines.generate` describes the arguments."""
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    longest = min(max(len(request.prompt_ids) for request in requests) + cap, policy.context_length)
    with TemporaryDirectory() as scratch:  # vLLM may read an adapter again at any time
        copies, loras = [], {}
        for number, adapter in enumerate(dict.fromkeys(adapters.values()), start=1):
            copies.append(adapter.copy_to(Path(scratch, str(number)), policy.config))
            loras[adapter] = LoRARequest(str(number), number, str(copies[-1].folder))
        options = _model_options(policy, longest) | _lora_options(copies)
        llm = LLM(policy.settings.model.name, **options | policy.settings.generate.vllm)
        for lora in loras.values():
            _check_adapter_acts(llm, lora, requests[0].prompt_ids)
        by_key = {key: loras[adapter] for key, adapter in adapters.items()}
        # Apart, because in a mixed batch vLLM 0.32 on a CPU gives the base model's rows the last adapter.
        for tuned in (False, True):
            group = [request for request in requests if (request.key in by_key) == tuned]
            yield from _run(llm.llm_engine, by_key, policy.stop_ids, group, sampling, follow, count_tokens, note)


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


def _lora_options(adapters: list[Adapter]) -> dict[str, Any]:
    if not adapters:
        return {}
    configs = [adapter.config for adapter in adapters]
    rank = max(rank for config in configs for rank in (config["r"], *(config.get("rank_pattern") or {}).values()))
    options: dict[str, Any] = {
        "enable_lora": True,
        "max_lora_rank": next((size for size in _LORA_RANKS if size >= rank), rank),
        "max_loras": min(len(adapters), _ADAPTERS_IN_A_BATCH),
    }
    # By default vLLM gives every layer slots for an adapter, which is slow and large for routed experts.
    if not any(config.get("target_parameters") for config in configs):
        modules = (name.partition(".lora_")[0] for adapter in adapters for name in adapter.weight_names)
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
    engine: Any,
    loras: Mapping[str, Any],
    stop_ids: list[int],
    requests: Sequence[Request],
    sampling: Sampling,
    follow: Follow,
    count_tokens: Callable[[int], object],
    note: Note,
) -> Iterator[Completion]:
    """Step by step, where `LLM.generate` would give nothing until all is done and take no request meanwhile."""
    numbers, running = count(), {}

    def add(request: Request) -> None:
        running[name := str(next(numbers))] = request
        prompt = {"prompt_token_ids": [*request.prompt_ids, *request.begun]}
        engine.add_request(
            name, prompt, sampling_params(request, sampling, stop_ids), lora_request=loras.get(request.key)
        )

    for request in requests:
        add(request)
    while engine.has_unfinished_requests():
        outputs = engine.step()
        count_tokens(len(outputs))
        for output in outputs:
            request, written = running[output.request_id], output.outputs[0]
            ids = written.token_ids
            if end := _unlisted_pause(request, ids, stop_ids):
                engine.abort_request([output.request_id])
                ids = ids[:end]
            if request.begun:  # only then, as this copies the whole response at every step
                ids = [*request.begun, *ids]
            if not (end or output.finished):
                note(request.key, ids)
                continue
            if not end and written.finish_reason not in ("stop", "length"):  # or it would pass for truncated
                raise RunError(f"vLLM gave up a response, with the reason {written.finish_reason}")
            stopped = ids[-1] in stop_ids
            ids = list(ids[:-1] if stopped else ids)
            logps = [table[token].logprob for token, table in zip(ids, written.logprobs or [], strict=False)]
            completion = Completion(running.pop(output.request_id).key, ids, stopped, logps)
            if following := follow(completion):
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
