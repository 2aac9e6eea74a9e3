"""Which models the tree scores exactly, and with which attention kernel."""

import random
import warnings
from functools import partial
from typing import Any

import torch
import transformers
from packaging.version import Version

from tts.errors import UnsupportedModel
from tts.scoring.attention import Kernel, KernelFactory
from tts.scoring.blocked import BlockedAttention
from tts.scoring.flex import BLOCK, FlexAttention
from tts.scoring.prefix_tree import ROOT, Spans
from tts.scoring.reference import token_logps
from tts.scoring.runner import TreeRunner

# Held to the reference by the test suite. Any other model type is checked when a Scorer is built.
TESTED_MODEL_TYPES = frozenset(
    {
        "llama",
        "smollm3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "gpt_oss",
        "deepseek_v3",
        "nemotron_h",
        "qwen3_5_text",
        "qwen3_5_moe_text",
    }
)
OLDEST_TRANSFORMERS = "5.25.1"  # much older ones take the `cache` argument and ignore it
_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention", "mlp", "moe"}
# These act only on long inputs, so a short check would pass and long traces would be scored wrongly.
_LONG_RANGE_OPTIONS = ("attention_chunk_size", "attn_temperature_tuning", "index_topk")


def context_limit(model: Any) -> int | None:
    """The longest sequence that the model takes with its position encoding unchanged."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # switches frequencies by the longest position in a pass
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)


def choose_kernels(model: Any, attention: str, pass_tokens: int) -> KernelFactory:
    """The kernel for `attention` ("auto", "flex" or "blocked"), once the model is known to be scored exactly."""
    if attention not in ("auto", "flex", "blocked"):
        raise ValueError(f"attention is 'auto', 'flex' or 'blocked'; got {attention!r}")
    if Version(transformers.__version__) < Version(OLDEST_TRANSFORMERS):
        raise UnsupportedModel(
            f"scores would be wrong with a transformers older than {OLDEST_TRANSFORMERS}; upgrade it"
        )
    config = model.config.get_text_config()
    unknown = set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES
    unknown |= {option for option in _LONG_RANGE_OPTIONS if getattr(config, option, None)}
    if unknown:
        raise UnsupportedModel(f"cannot score {config.model_type} exactly: it uses {', '.join(sorted(unknown))}")
    if config.model_type not in TESTED_MODEL_TYPES:
        _check_against_reference(model, BlockedAttention)
    on_gpus = all(parameter.device.type == "cuda" for parameter in model.parameters())
    if attention == "blocked" or (attention == "auto" and not on_gpus):
        return BlockedAttention
    flex = partial(FlexAttention, pass_tokens=pass_tokens)
    try:
        _check_against_reference(model, flex, min(pass_tokens, 50))
    except UnsupportedModel as error:
        if attention == "flex":
            raise
        warnings.warn(f"flex_attention is not usable, so scoring is slower: {error}", stacklevel=3)
        return BlockedAttention

    def flex_unless_decoding(queries: Spans, keys: Spans, window: int, device: torch.device) -> Kernel:
        return (flex if len(queries) >= BLOCK else BlockedAttention)(queries, keys, window, device)

    return flex_unless_decoding


def _check_against_reference(model: Any, kernels: KernelFactory, pass_tokens: int = 50) -> None:
    """Compare a small tree, whose branches straddle two passes, with a plain pass over each branch."""
    config = model.config.get_text_config()
    rng = random.Random(0)
    trunk, *branches = ([rng.randrange(config.vocab_size) for _ in range(size)] for size in (24, 20, 20, 20))
    runner = TreeRunner(model, kernels, pass_tokens)
    reads, expected = [], []
    for fork, branch in zip((24, 4, 13), branches, strict=True):
        nodes = runner.tree.path(runner.tree.extend(ROOT, trunk[:fork]), branch[:-1])
        reads += [(node, (token,)) for node, token in zip(nodes, branch, strict=True)]
        expected.append(token_logps(model, trunk[:fork], branch))
    refusal = f"cannot score {config.model_type} exactly"
    try:
        predictions = runner.run(reads)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise UnsupportedModel(f"{refusal}: it fails on a packed tree ({type(error).__name__}: {error})") from error
    errors = (torch.tensor([predictions[read].logp for read in reads]) - torch.cat(expected)).abs()
    # In half precision single tokens are off by tenths even between two plain passes, so judge the mean.
    quantised = any(not weight.numel() for weight in model.parameters())  # int8 empties the weights that it packs
    exact = model.dtype in (torch.float32, torch.float64) and not quantised
    difference, tolerance = (errors.max(), 1e-3) if exact else (errors.mean(), 0.1)
    if not difference <= tolerance:
        raise UnsupportedModel(f"{refusal}: a packed tree differs from plain passes by {difference:.2g} nats")
