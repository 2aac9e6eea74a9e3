import random

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaMLP

from tests.runs import assert_same_adapter, run_here
from tests.tiny import tiny_model
from train.errors import RunError
from train.objectives.shared_prefix import share_prefixes


@pytest.mark.parametrize("objective", ["sft", "preference"])
def test_it_trains_the_same_adapter_on_fewer_tokens(finished, objective, tmp_path, monkeypatch):
    tokens, forward = [], LlamaMLP.forward

    def counted(layer, states):
        tokens[-1] += states.shape[:-1].numel() * torch.is_grad_enabled()
        return forward(layer, states)

    monkeypatch.setattr(LlamaMLP, "forward", counted)
    folders = []
    for shared in (False, True):
        tokens.append(0)
        options = [f"objective={objective}", f"sft.share_prefix={shared}", f"out={tmp_path / str(shared)}"]
        folders.append(run_here(*finished, *options, "method=random")["adapter"].parent)
    assert_same_adapter(*folders)
    assert tokens[1] < 0.9 * tokens[0]


@pytest.mark.parametrize("family", ["llama", "smollm3", "qwen3", "qwen3_moe"])
def test_any_batch_keeps_its_loss_and_gradients(family):
    routed = {"output_router_logits": True, "router_aux_loss_coef": 1.0} if family.endswith("moe") else {}
    plain, shared, rng = tiny_model(family, **routed), tiny_model(family, **routed), random.Random(0)
    share_prefixes(shared)
    for _ in range(10):
        # Few tokens, so that rows repeat, hold one another, and meet again after they part. 1 is also the padding.
        rows = [rng.choices([1, 2, 3], k=rng.randint(2, 7)) for _ in range(rng.randint(1, 8))]
        labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-100)
        batch = {"input_ids": labels.clamp(min=1), "attention_mask": (labels > 0).long(), "labels": labels}
        results = []
        for model in (plain, shared):
            loss = model(**batch, use_cache=False).loss
            results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_text", "nemotron_h"])
def test_layers_that_a_mask_cannot_steer_are_refused(family):
    with pytest.raises(RunError, match="full attention in every layer"):
        share_prefixes(tiny_model(family))
