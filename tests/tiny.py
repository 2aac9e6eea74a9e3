"""Tiny random-weight models of the real families, and a small tokenizer that takes the real chat templates."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from train.data.word_problems import word_problems

QUESTION = "Ava has 15 books. She buys 9 more and gives 5 away. How many are left?"
REASONING = (
    "Okay, let me think.\n\nShe starts with 15 books. She buys 9 more, so 15 + 9 = 24.\n\n"
    "Hmm, what next? She gives 5 away: 24 - 5 = 19. Wait, let me check. Yes, 19 + 5 = 24.\n"
)
FINAL = "So she has \\boxed{19} books."
RESPONSE = REASONING + FINAL

# Template in TRL's collection -> the token that ends a turn
TEMPLATES = {
    "smollm2": "<|im_end|>",
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
    "qwen3": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "qwen3_5_nothink": "<|im_end|>",
    "nemotron_3_nano": "<|im_end|>",
    "gptoss": "<|return|>",
}
_SPECIAL = [
    *("<s>", "</s>", "<think>", "</think>", "<|im_start|>", "<|im_end|>", "<｜User｜>", "<｜Assistant｜>"),
    *("<｜end▁of▁sentence｜>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|return|>"),
]
VOCAB = 640


def native_response(template, reasoning=REASONING, final=FINAL):
    """A response as a model with this template writes it."""
    return {
        "qwen3": f"<think>\n{reasoning}</think>\n\n{final}",
        "gptoss": f"<|channel|>analysis<|message|>{reasoning}<|end|>"
        f"<|start|>assistant<|channel|>final<|message|>{final}",
        "smollm2": reasoning + final,
        "qwen3_5_nothink": reasoning + final,
    }.get(template, f"{reasoning}</think>\n\n{final}")


@cache
def _vocabulary():
    tokenizer = Tokenizer(models.BPE())
    # Like Qwen's, it makes one token of punctuation and the newlines after it.
    pattern = Regex(r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s*\n+|\s+(?!\S)|\s+")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(pattern, "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    corpus = [row["question"] for row in word_problems(200)] + [RESPONSE, "The final result is \\boxed{1}.\n"] * 30
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_tokens([f"<unused{index}>" for index in range(VOCAB - tokenizer.get_vocab_size())])
    return tokenizer.to_str()


def tiny_tokenizer(template="smollm2"):
    """It adds a start token unless told not to, and pads with its EOS: both have caused faults elsewhere."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_vocabulary()),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        add_bos_token=True,
    )
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    tokenizer.chat_template = (folder / f"{template}.jinja").read_text()
    return tokenizer


_DENSE = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
_MOE = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_DELTA = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_hidden_layers": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
FAMILIES = {
    "llama": {},
    "smollm3": {"no_rope_layer_interval": 2},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "qwen3_moe": {"head_dim": 8, "num_experts": 4, **_MOE},
    "gpt_oss": {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 12},
    "deepseek_v3": {
        **_MOE,
        **{"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
        **{"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
    },
    "nemotron_h": {
        **_MOE,
        **{"layers_block_type": ["mamba", "moe", "attention", "mamba", "mlp"], "head_dim": 8, "chunk_size": 16},
        **{"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 2},
        **{"n_routed_experts": 4, "moe_shared_expert_intermediate_size": 16},
    },
    "qwen3_5_text": _DELTA,
    "qwen3_5_moe_text": {**_DELTA, **_MOE, "num_experts": 4, "shared_expert_intermediate_size": 16},
}


def tiny_model(family="llama", **overrides):
    """Weights are large enough that a wrong mask or state changes the output far beyond any tolerance."""
    depth = {} if family == "nemotron_h" else {"num_hidden_layers": 2}
    tokens = {"vocab_size": VOCAB, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    settings = {**_DENSE, **depth, **tokens, "initializer_range": 0.2, **FAMILIES.get(family, {}), **overrides}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings), dtype=torch.float32)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(("sinks", "conv1d.weight", "conv1d.bias")):
                parameter.normal_(std=0.7)
            elif name.endswith("A_log"):  # slow decay, so that the state remembers earlier steps
                parameter.fill_(-3.0)
    return model.eval()


def save_tiny(folder, family="llama", template="smollm2", **overrides):
    tiny_model(family, **overrides).save_pretrained(folder)
    tiny_tokenizer(template).save_pretrained(folder)
    return folder
