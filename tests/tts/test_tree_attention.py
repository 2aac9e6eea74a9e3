import random

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from tests.tiny import QUESTION, REASONING, RESPONSE, tiny_model, tiny_tokenizer
from tts import Scorer
from tts.scoring import blocked, flex
from tts.scoring.attention import NO_WINDOW
from tts.scoring.prefix_tree import ROOT, PrefixTree, visible

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


def random_tree(seed, branches=12, longest=300):
    rng, tree = random.Random(seed), PrefixTree()
    for _ in range(branches):
        tree.extend(rng.randrange(ROOT, len(tree)), rng.choices(range(3), k=rng.randint(1, longest)))
    return tree


def ancestry(tree, window):
    mask = torch.zeros(len(tree), len(tree), dtype=torch.bool)
    lines = {ROOT: torch.empty(0, dtype=torch.long)}
    for node, parent in enumerate(tree.parents):
        lines[node] = torch.cat([torch.tensor([node]), lines[parent]])[:window]
        mask[node, lines[node]] = True
    return mask


@pytest.mark.parametrize("window", [NO_WINDOW, 5])
def test_a_node_sees_exactly_its_ancestors_within_the_window(window):
    for seed in range(50):
        tree = random_tree(seed, longest=10)
        assert torch.equal(visible(tree.spans(), tree.spans(), window), ancestry(tree, window))


@pytest.mark.parametrize("window", [NO_WINDOW, 300])
def test_the_block_mask_covers_exactly_the_ancestors_and_lists_no_empty_block(window):
    def listed(counts, indices):
        chosen = torch.arange(indices.shape[-1]) < counts[0, 0, :, None]
        blocks = torch.zeros_like(chosen).scatter(1, indices[0, 0].long(), chosen)
        return blocks.repeat_interleave(flex.BLOCK, 0).repeat_interleave(flex.BLOCK, 1)

    full_pairs = 0
    for seed in range(6):
        tree = random_tree(seed, branches=6, longest=600)
        spans, first = tree.spans(), len(tree) - 900
        mask = flex.FlexAttention(spans[first:], spans, window, "cpu", pass_tokens=1024).mask
        partial = listed(mask.kv_num_blocks, mask.kv_indices)
        full = listed(mask.full_kv_num_blocks, mask.full_kv_indices)
        rows, columns = (torch.arange(length) for length in mask.seq_lengths)
        applied = full | (partial & mask.mask_mod(0, 0, rows[:, None], columns))
        expected = torch.zeros_like(applied)
        expected[:900, : len(tree)] = ancestry(tree, window)[first:]
        assert torch.equal(applied, expected)
        if window == NO_WINDOW:
            needed = torch.nn.functional.max_pool2d(expected[None].float(), flex.BLOCK)[0].bool()
            assert torch.equal((partial | full)[:: flex.BLOCK, :: flex.BLOCK], needed)
        full_pairs += full.sum()
    assert full_pairs > 0


@pytest.mark.parametrize("window", [NO_WINDOW, 7])
def test_blocked_attention_equals_dense_attention_over_the_ancestors(window, monkeypatch):
    monkeypatch.setattr(blocked, "BLOCK", 3)  # so that small trees are cut between their trunks
    torch.manual_seed(0)
    for seed in range(20):
        tree = random_tree(seed, longest=30)
        spans, first = tree.spans(), len(tree) * 2 // 3
        query, (key, value) = torch.randn(1, 6, len(tree), 4), torch.randn(2, 1, 2, len(tree), 4)
        dense = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, ancestry(tree, window), scale=0.5, enable_gqa=True
        )
        attention = blocked.BlockedAttention(spans[first:], spans, window, "cpu")
        ours = attention(query[:, :, first:], key, value, 0.5, None, None)
        torch.testing.assert_close(ours, dense.transpose(1, 2)[:, first:])


def assert_flex_equals_blocked(model):
    flexed, gathered = (
        Scorer(model, tiny_tokenizer(), attention=name, pass_tokens=384).score(QUESTION, REASONING + RESPONSE, "19")
        for name in ("flex", "blocked")
    )
    for ours, theirs in zip(flexed.steps, gathered.steps, strict=True):
        assert ours.logp == pytest.approx(theirs.logp, abs=1e-3)


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3", "nemotron_h"])
def test_the_gpu_paths_logic_gives_the_same_scores(family, monkeypatch):
    monkeypatch.setattr(flex, "kernel", lambda: flex_attention)  # compiled for a CPU, it cannot give sinks' totals
    assert_flex_equals_blocked(tiny_model(family))


def test_the_compiled_kernel_gives_the_same_scores_and_a_new_trace_compiles_nothing():
    model = tiny_model(hidden_size=64).to("cuda" if torch.cuda.is_available() else "cpu")
    assert_flex_equals_blocked(model)
    with torch.compiler.set_stance("fail_on_recompile"):
        Scorer(model, tiny_tokenizer(), attention="flex", pass_tokens=384).score(QUESTION, RESPONSE, "19")


def test_all_lengths_up_to_32k_tokens_share_four_shapes():
    assert len({flex.padded_lengths(keys, 8192) for keys in range(1, 2 * 32768 + 8192, 97)}) == 4
