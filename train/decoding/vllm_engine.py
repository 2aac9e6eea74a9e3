"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from train.decoding.request import Completion, Request
from train.errors import RunError
from train.models.loading import dtype_name, hub_options
from train.settings import Sampling, Settings

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM has kernels for


def generate(
    settings: Settings, adapter: Path | None, requests: Sequence[Request], stop_ids: Collection[int], sampling: Sampling
) -> Iterator[Completion]:
    """Yield each completion as it finishes."""
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    options: dict[str, Any] = {
        "dtype": dtype_name(settings.model),
        "tensor_parallel_size": settings.launch.gpus_per_model,
        "max_model_len": max(len(request.prompt_ids) + request.max_tokens for request in requests),
        "generation_config": "vllm",  # or the model's own sampling defaults would apply to this engine only
        **hub_options(settings.model),
    }
    lora = None
    if adapter:
        rank = json.loads((adapter / "adapter_config.json").read_bytes())["r"]
        options |= {"enable_lora": True, "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank)}
        lora = LoRARequest("tuned", 1, str(adapter))
    llm = LLM(settings.model.name, **options | settings.generate.vllm)
    if lora:
        _check_adapter_acts(llm, lora, requests[0].prompt_ids)
    engine = llm.llm_engine
    for request in requests:
        parameters = SamplingParams(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or 0,
            seed=request.seed,
            max_tokens=request.max_tokens,
            stop_token_ids=list(stop_ids),
            ignore_eos=True,  # so that our list is the only one
            detokenize=False,
        )
        engine.add_request(request.key, {"prompt_token_ids": request.prompt_ids}, parameters, lora_request=lora)
    while engine.has_unfinished_requests():
        for output in engine.step():
            if output.finished:
                ids = list(output.outputs[0].token_ids)
                stopped = ids[-1] in stop_ids
                yield Completion(output.request_id, ids[:-1] if stopped else ids, finished=stopped)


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
