import random
from collections import Counter

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tests.tiny import FAMILIES, VOCAB, tiny_model
from train.decoding.request import Request
from train.decoding.sampling import next_tokens
from train.decoding.transformers_engine import generate

STOP = list(range(20, 35))


def requests(count=9):
    rng = random.Random(0)
    prompts = [[5, 6, 7, *rng.choices(range(40, VOCAB), k=rng.randint(1, 20))] for _ in range(count)]
    return [Request(str(i), prompt, max_tokens=rng.choice([3, 30, 90]), seed=i) for i, prompt in enumerate(prompts)]


def by_key(completions):
    return {completion.key: (completion.ids, completion.finished) for completion in completions}


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_greedy_output_equals_plain_generate_one_row_at_a_time(family):
    model, expected = tiny_model(family), {}
    for request in requests():
        ids = torch.tensor([request.prompt_ids])
        new = model.generate(ids, max_new_tokens=request.max_tokens, do_sample=False, eos_token_id=STOP)
        new = new[0, ids.shape[1] :].tolist()
        expected[request.key] = (new[:-1], True) if new[-1] in STOP else (new, False)
    assert by_key(generate(model, requests(), stop_ids=STOP, batch_size=4)) == expected


def test_samples_do_not_depend_on_the_batch():
    options = {"stop_ids": STOP, "temperature": 0.8, "top_p": 0.9}
    together, alone = (by_key(generate(tiny_model(), requests(), batch_size=size, **options)) for size in (5, 1))
    assert together == alone != by_key(generate(tiny_model(), requests(), stop_ids=STOP, batch_size=5))


def test_no_step_is_spent_on_a_finished_row():
    model, shapes = tiny_model(), []
    model.register_forward_pre_hook(lambda _, __, inputs: shapes.append(inputs["input_ids"].shape), with_kwargs=True)
    completions = list(generate(model, requests(), stop_ids=STOP, batch_size=4))
    decoded = sum(rows for rows, width in shapes if width == 1)
    assert decoded == sum(len(completion.ids) + completion.finished - 1 for completion in completions)


@pytest.mark.parametrize(("top_p", "top_k"), [(1.0, None), (0.7, None), (0.9, 3)])
def test_sampling_follows_transformers_distribution(top_p, top_k):
    logits = torch.tensor([[0.1, 2.0, -1.0, 1.5, 0.9, 0.5]])
    warped = TemperatureLogitsWarper(0.7)(None, logits)
    warped = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 6)(None, warped))
    counts = Counter(next_tokens(logits.expand(20000, -1), [random.Random(0)] * 20000, 0.7, top_p, top_k))
    assert [counts[token] / 20000 for token in range(6)] == pytest.approx(warped.softmax(-1)[0].tolist(), abs=0.012)
