"""Run requests on the engine that `generate.engine` chose."""

from collections.abc import Iterator, Sequence

from train.config.settings import Sampling
from train.decoding import server_engine, vllm_engine
from train.decoding.request import Callbacks, Completion, Request
from train.models.policy import Policy


def generate(
    engine: str, policy: Policy, requests: Sequence[Request], sampling: Sampling, cap: int, callbacks: Callbacks
) -> Iterator[Completion]:
    """Yield the last completion of each key, none of which is more than `cap` tokens past its first prompt."""
    if engine == "vllm":
        return vllm_engine.generate(policy, requests, sampling, cap, callbacks)
    if engine == "server":
        return server_engine.generate(policy, requests, sampling, callbacks)
    from train.decoding import transformers_engine
    from train.models.packing import pack_linear_layers

    pack_linear_layers(policy.network)
    stops, size = policy.stop_ids, policy.settings.generate.batch_size
    return transformers_engine.generate(policy.network, requests, sampling, callbacks, stop_ids=stops, batch_size=size)
