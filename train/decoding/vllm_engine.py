"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from train.decoding.request import Completion, Follow, Request
from train.errors import RunError
from train.models.policy import Policy
from train.settings import Sampling

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM has kernels for


def generate(
    policy: Policy,
    requests: Sequence[Request],
    sampling: Sampling,
    cap: int,
    follow: Follow,
    count_tokens: Callable[[int], object],
) -> Iterator[Completion]:
    """Yield the last completion of each key, none of which is more than `cap` tokens past its first prompt."""
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    settings, adapter = policy.settings, policy.settings.model.adapter
    options: dict[str, Any] = {
        "dtype": policy.dtype,
        "tensor_parallel_size": settings.launch.gpus_per_model,
        "max_model_len": min(max(len(request.prompt_ids) for request in requests) + cap, policy.context_length),
        "generation_config": "vllm",  # or the model's own sampling defaults would apply to this engine only
        **policy.hub_options,
    }
    lora = None
    if adapter:
        rank = json.loads((adapter / "adapter_config.json").read_bytes())["r"]
        options |= {"enable_lora": True, "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank)}
        lora = LoRARequest("tuned", 1, str(adapter))
    llm = LLM(settings.model.name, **options | settings.generate.vllm)
    if lora:
        _check_adapter_acts(llm, lora, requests[0].prompt_ids)
    engine, numbers, running = llm.llm_engine, count(), {}

    def add(request: Request) -> None:
        parameters = SamplingParams(
            temperature=0 if request.greedy else sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or 0,
            presence_penalty=0 if request.greedy else sampling.presence_penalty,
            seed=request.seed,
            max_tokens=request.max_tokens,
            stop_token_ids=[*policy.stop_ids, *request.pause],
            ignore_eos=True,  # so that our list is the only one
            logprobs=0 if request.greedy else None,
            detokenize=False,
        )
        running[name := str(next(numbers))] = request
        engine.add_request(name, {"prompt_token_ids": request.prompt_ids}, parameters, lora_request=lora)

    for request in requests:
        add(request)
    while engine.has_unfinished_requests():
        outputs = engine.step()
        count_tokens(len(outputs))
        for output in (output for output in outputs if output.finished):
            ids, tables = list(output.outputs[0].token_ids), output.outputs[0].logprobs or []
            stopped = ids[-1] in policy.stop_ids
            ids = ids[:-1] if stopped else ids
            logps = [table[token].logprob for token, table in zip(ids, tables, strict=False)]
            completion = Completion(running.pop(output.request_id).key, ids, stopped, logps)
            if following := follow(completion):
                add(following)
            else:
                yield completion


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
