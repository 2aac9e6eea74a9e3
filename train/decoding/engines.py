"""Run requests on the engine that `generate.engine` chose."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from train.config.settings import Sampling
from train.decoding import server_engine, vllm_engine
from train.decoding.request import Completion, Follow, Note, Request
from train.models.adapters import Adapter
from train.models.policy import Policy


def generate(
    engine: str,
    policy: Policy,
    requests: Sequence[Request],
    sampling: Sampling,
    cap: int,
    follow: Follow = lambda _: None,
    count_tokens: Callable[[int], object] = lambda _: None,
    note: Note = lambda *_: None,
    adapters: Mapping[str, Adapter] | None = None,
) -> Iterator[Completion]:
    """Yield the last completion of each key, none of which is more than `cap` tokens past its first prompt.

    `adapters` gives each key its own adapter, and a key that it lacks the base model. By default all get the policy's.
    """
    model = policy.settings.model
    if adapters is None:
        adapters = {request.key: Adapter(model.adapter, model.adapter_scale) for request in requests if model.adapter}
    callbacks: dict[str, Any] = {"follow": follow, "count_tokens": count_tokens, "note": note}
    if engine == "vllm":
        yield from vllm_engine.generate(policy, requests, sampling, cap, adapters=adapters, **callbacks)
        return
    if engine == "server":
        yield from server_engine.generate(policy, requests, sampling, adapters=adapters, **callbacks)
        return
    groups = defaultdict(list)
    for request in requests:
        groups[adapters.get(request.key)].append(request)
    for adapter, group in groups.items():
        tuned = {"adapter": adapter.folder, "adapter_scale": adapter.scale} if adapter else {"adapter": None}
        yield from _on_transformers(Policy(policy.settings.with_model(**tuned)), group, sampling, callbacks)


def _on_transformers(
    policy: Policy, requests: list[Request], sampling: Sampling, callbacks: dict[str, Any]
) -> Iterator[Completion]:
    from train.decoding import transformers_engine
    from train.models.packing import pack_linear_layers

    gc.collect()  # the last adapter's model, whose layers refer to themselves
    pack_linear_layers(policy.network)
    options = {"stop_ids": policy.stop_ids, "batch_size": policy.settings.generate.batch_size, **sampling.model_dump()}
    return transformers_engine.generate(policy.network, requests, **callbacks, **options)
