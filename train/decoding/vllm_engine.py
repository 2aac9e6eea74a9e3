"""Generation with vLLM, from the same token ids and settings as the transformers engine."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors.torch import load_file, save_file

from train.config.settings import Sampling
from train.decoding.request import Completion, Follow, Note, Request
from train.errors import RunError
from train.models.policy import Policy

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM has kernels for
_HYBRID_ROWS = 64  # vLLM will not start with more rows than it has Mamba states for, and its default is up to 1,024


def generate(
    policy: Policy,
    requests: Sequence[Request],
    sampling: Sampling,
    cap: int,
    follow: Follow,
    count_tokens: Callable[[int], object],
    note: Note = lambda *_: None,
) -> Iterator[Completion]:
    """Yield the last completion of each key, none of which is more than `cap` tokens past its first prompt."""
    longest = min(max(len(request.prompt_ids) for request in requests) + cap, policy.context_length)
    with TemporaryDirectory() as scratch:  # vLLM may read the adapter again at any time
        llm, lora = _start(policy, longest, Path(scratch))
        if lora:
            _check_adapter_acts(llm, lora, requests[0].prompt_ids)
        yield from _run(llm.llm_engine, lora, policy.stop_ids, requests, sampling, follow, count_tokens, note)


def _start(policy: Policy, longest: int, scratch: Path) -> tuple[Any, Any]:
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    settings, adapter, config = policy.settings, policy.settings.model.adapter, policy.config
    options: dict[str, Any] = {
        "dtype": policy.dtype,
        "tensor_parallel_size": settings.launch.gpus_per_model,
        "max_model_len": longest,
        "generation_config": "vllm",  # or the model's own sampling defaults would apply to this engine only
        **policy.hub_options,
    }
    if "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or ()):
        options["max_num_seqs"] = _HYBRID_ROWS
    if has_tower := hasattr(config, "vision_config"):
        options["language_model_only"] = True
    lora = None
    if adapter:
        rank = json.loads((adapter / "adapter_config.json").read_bytes())["r"]
        options |= {"enable_lora": True, "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank)}
        lora = LoRARequest("tuned", 1, str(_beside_a_tower(adapter, scratch) if has_tower else adapter))
    return LLM(settings.model.name, **options | settings.generate.vllm), lora


def _beside_a_tower(adapter: Path, copy: Path) -> Path:
    """transformers loads Qwen3.5's text model alone, and vLLM knows its layers by their names in the whole."""
    weights = load_file(adapter / "adapter_model.safetensors")
    alone, inside = "base_model.model.model.layers.", "base_model.model.model.language_model.layers."
    save_file({name.replace(alone, inside): weights[name] for name in weights}, copy / "adapter_model.safetensors")
    (copy / "adapter_config.json").write_bytes((adapter / "adapter_config.json").read_bytes())
    return copy


def _run(
    engine: Any,
    lora: Any,
    stop_ids: list[int],
    requests: Sequence[Request],
    sampling: Sampling,
    follow: Follow,
    count_tokens: Callable[[int], object],
    note: Note,
) -> Iterator[Completion]:
    """Step by step, where `LLM.generate` would give nothing until all is done and take no request meanwhile."""
    from vllm import SamplingParams

    numbers, running = count(), {}

    def add(request: Request) -> None:
        if (request.written or request.begun) and sampling.presence_penalty and not request.greedy:
            warnings.warn(
                "vLLM's presence penalty forgets what a response wrote before a pause or a stop", stacklevel=1
            )
        parameters = SamplingParams(
            temperature=0 if request.greedy else sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or 0,
            presence_penalty=0 if request.greedy else sampling.presence_penalty,
            seed=request.seed + (len(request.begun) << 32),  # or it would draw the same numbers again
            max_tokens=request.max_tokens - len(request.begun),
            stop_token_ids=[*stop_ids, *request.pause],
            ignore_eos=True,  # so that our list is the only one
            logprobs=0 if request.greedy else None,
            detokenize=False,
        )
        running[name := str(next(numbers))] = request
        engine.add_request(
            name, {"prompt_token_ids": [*request.prompt_ids, *request.begun]}, parameters, lora_request=lora
        )

    for request in requests:
        add(request)
    while engine.has_unfinished_requests():
        outputs = engine.step()
        count_tokens(len(outputs))
        for output in outputs:
            request, ids = running[output.request_id], output.outputs[0].token_ids
            if request.begun:  # only then, as this copies the whole response at every step
                ids = [*request.begun, *ids]
            if not output.finished:
                note(request.key, ids)
                continue
            if (reason := output.outputs[0].finish_reason) not in ("stop", "length"):  # or it would pass for capped
                raise RunError(f"vLLM gave up a response, with the reason {reason}")
            ids, tables = list(ids), output.outputs[0].logprobs or []
            stopped = ids[-1] in stop_ids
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
