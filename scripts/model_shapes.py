"""Random-weight models of real shapes, whole or cut to a slice that a CPU can time."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

ANSWER = "123"


def _attention(hidden: int, intermediate: int, layers: int, heads: int, kv_heads: int) -> dict[str, int]:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    return dict(zip(names, (hidden, intermediate, layers, heads, kv_heads), strict=True))


# A slice keeps the same share of the vocabulary as of the layers, so that the output head weighs what it really does.
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen_7b": ("qwen2", _attention(3584, 18944, 28, 28, 4) | {"vocab_size": 152064}),
    "qwen_1_5b": ("qwen2", _attention(1536, 8960, 28, 12, 2) | {"vocab_size": 151936}),
    "qwen_slice": ("qwen2", _attention(1536, 8960, 1, 12, 2) | {"vocab_size": 151936 // 28}),
    "qwen3_5_slice": (
        "qwen3_5_text",
        _attention(2560, 9216, 1, 16, 4)
        | {"layer_types": ["linear_attention"], "linear_num_key_heads": 16, "linear_num_value_heads": 32}
        | {"vocab_size": 248320 // 32},
    ),
    "nemotron_h_slice": (  # the dense layer is as wide as the experts that one token uses
        "nemotron_h",
        {"hidden_size": 2688, "intermediate_size": 6 * 1856 + 3712, "layers_block_type": ["mamba", "mlp"]}
        | {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8, "chunk_size": 128}
        | {"vocab_size": 131072 // 26},
    ),
}


def random_model(shape: str, dtype: torch.dtype) -> Any:
    family, sizes = SHAPES[shape]
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, max_position_embeddings=2**17, **sizes)
    return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def favour_the_answer(model: Any, tokenizer: Any) -> None:
    """Make the model answer `ANSWER` when cued, yet uncertainly. Else y* would take every decoding step."""
    ids = tokenizer.encode(f"\\boxed{{{ANSWER}}}", add_special_tokens=False)
    following = torch.zeros(model.config.vocab_size, dtype=torch.long)
    following[ids[:-1]] = torch.tensor(ids[1:])

    def add(_: Any, __: Any, inputs: dict[str, Any], output: Any) -> None:
        keep, logits = inputs["logits_to_keep"], output.logits[0]
        last = inputs["input_ids"][0, slice(-keep, None) if isinstance(keep, int) else keep]
        logits[range(len(logits)), following[last]] += 10

    model.register_forward_hook(add, with_kwargs=True)
