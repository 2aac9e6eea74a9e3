import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tests.tiny import FAMILIES, VOCAB, tiny_model
from train.decoding import paged_batch, transformers_engine
from train.decoding.dialogue import Reply, converse
from train.decoding.repetition import repetition
from train.decoding.request import Callbacks, Request
from train.decoding.sampling import next_tokens
from train.decoding.transformers_engine import GREEDY, generate

STOP = list(range(20, 35))


def requests(count=9):
    rng = random.Random(0)
    prompts = [[5, 6, 7, *rng.choices(range(40, VOCAB), k=rng.randint(2, 20))] for _ in range(count)]
    return [Request(str(i), prompt, max_tokens=rng.choice([3, 30, 90]), seed=i) for i, prompt in enumerate(prompts)]


def sampled(**changes):
    return GREEDY.model_copy(update=changes)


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
    options = {"stop_ids": STOP, "sampling": sampled(temperature=0.8, top_p=0.9)}
    together, alone = (by_key(generate(tiny_model(), requests(), batch_size=size, **options)) for size in (5, 1))
    assert together == alone != by_key(generate(tiny_model(), requests(), stop_ids=STOP, batch_size=5))


def test_no_step_is_spent_on_a_finished_row():
    model, shapes = tiny_model("gpt2"), []
    model.register_forward_pre_hook(lambda _, __, inputs: shapes.append(inputs["input_ids"].shape), with_kwargs=True)
    completions = list(generate(model, requests(), stop_ids=STOP, batch_size=4))
    decoded = sum(rows for rows, width in shapes if width == 1)
    assert decoded == sum(len(completion.ids) + completion.finished - 1 for completion in completions)


@pytest.fixture(params=["paged", "padded"])
def model(request, monkeypatch):
    monkeypatch.setattr(paged_batch, "_PAGE", 8)
    monkeypatch.setattr(paged_batch, "_PASS_TOKENS", 13)
    monkeypatch.setattr(paged_batch, "suits", lambda _: request.param == "paged")
    return tiny_model()


def long_requests():
    return [replace(r, prompt_ids=[*range(50, 69), *r.prompt_ids], max_tokens=60) for r in requests()]


def plain_greedy(model, ids, count):
    ids, logps = list(ids), []
    for _ in range(count):
        logp, token = model(input_ids=torch.tensor([ids])).logits[0, -1].log_softmax(0).max(0)
        ids.append(int(token))
        logps.append(logp.item())
    return ids[-count:], logps


def test_rows_that_make_way_for_lack_of_memory_end_as_if_they_had_not(model, monkeypatch):
    monkeypatch.setattr(transformers_engine, "_HEADROOM", 2)
    options, sizes = {"stop_ids": [], "sampling": sampled(temperature=0.8), "batch_size": 9}, []
    tight = by_key(
        generate(model, long_requests(), capacity=300, callbacks=Callbacks(count_tokens=sizes.append), **options)
    )
    assert tight == by_key(generate(model, long_requests(), **options))
    assert sum(sizes) == 9 * 60
    assert sizes[59] < sizes[0]  # no row could finish before its 60th token


@pytest.mark.parametrize("temperature", [0, 0.02, 0.05])
@pytest.mark.parametrize("capacity", [None, 200])
def test_guessing_that_a_row_repeats_itself_saves_passes_and_changes_no_token(temperature, capacity, monkeypatch):
    monkeypatch.setattr(paged_batch, "_PAGE", 8)
    monkeypatch.setattr(transformers_engine, "_HEADROOM", 2)
    model, passes, outputs = tiny_model(), [], []
    with torch.no_grad():  # a few likely tokens, so that the text has repeats and breaks from them
        model.lm_head.weight[45:] *= 0.01
    model.register_forward_pre_hook(lambda *_: passes[-1].append(1))
    for few_rows in (0, 8):
        monkeypatch.setattr(transformers_engine, "_FEW_ROWS", few_rows)
        passes.append([])
        counts, options = [], {"sampling": sampled(temperature=temperature), "capacity": capacity}
        rows = generate(
            model,
            long_requests(),
            stop_ids=[],
            batch_size=2,
            callbacks=Callbacks(count_tokens=counts.append),
            **options,
        )
        outputs.append(by_key(rows))
        assert sum(counts) == 9 * 60
    assert outputs[0] == outputs[1]
    assert len(passes[1]) < len(passes[0])


@pytest.mark.parametrize(
    ("tokens", "guess"),
    [([1, 2, 3], []), ([1, 2, 3, 4, 5, 1, 2], [3, 4]), ([0xD800, 200_000, 3, 4] * 3, [0xD800, 200_000, 3, 4])],
)
def test_the_guess_is_what_followed_the_same_ending(tokens, guess):
    assert repetition(tokens) == guess


def test_running_out_of_memory_halves_the_batch_and_loses_nothing():
    model, options = tiny_model("gpt2"), {"stop_ids": STOP, "sampling": sampled(temperature=0.8), "batch_size": 8}
    expected = by_key(generate(model, requests(), **options))

    def limit(_, __, inputs):
        if inputs["attention_mask"].numel() > 200:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(limit, with_kwargs=True)
    with pytest.warns(UserWarning, match="going on with fewer"):
        assert by_key(generate(model, requests(), **options)) == expected


def test_a_following_request_may_take_back_and_force_tokens(model):
    first, seconds = {request.key: replace(request, max_tokens=20) for request in long_requests()}, {}

    def follow(done):
        if done.key not in seconds:
            ids = first[done.key].prompt_ids + done.ids[: 2 * int(done.key)] + [70, 71, 72]
            return seconds.setdefault(done.key, Request(done.key, ids, 5, seed=0, greedy=True))

    completions = list(
        generate(model, list(first.values()), sampled(temperature=1), Callbacks(follow), stop_ids=[], batch_size=4)
    )
    assert len(completions) == 9
    for done in completions:
        ids, logps = plain_greedy(model, seconds[done.key].prompt_ids, 5)
        assert (done.ids, done.logps) == (ids, pytest.approx(logps, abs=1e-4))


def test_a_row_pauses_after_the_token_and_a_presence_penalty_stops_repeats(model):
    request = Request("0", [5, 6, 7], 40, seed=0)
    [plain] = generate(model, [request], stop_ids=[], batch_size=1)
    [paused] = generate(model, [replace(request, pause=frozenset(plain.ids[3:4]))], stop_ids=[], batch_size=1)
    assert (paused.ids, paused.finished) == (plain.ids[: plain.ids.index(plain.ids[3]) + 1], False)
    [penalised] = generate(model, [request], sampled(presence_penalty=1000), stop_ids=[], batch_size=1)
    assert len(set(plain.ids)) < len(set(penalised.ids)) == 40

    def with_a_pause():
        first = yield replace(request, max_tokens=20)
        second = yield replace(request, prompt_ids=request.prompt_ids + first.ids, max_tokens=20)
        return Reply(first.ids + second.ids, finished=False)

    def engine(requests, follow):
        return generate(model, requests, sampled(presence_penalty=1000), Callbacks(follow), stop_ids=[], batch_size=1)

    assert dict(converse(engine, {"0": with_a_pause()}))["0"].ids == penalised.ids


@pytest.mark.parametrize(("top_p", "top_k"), [(1.0, None), (0.7, None), (0.9, 3)])
def test_sampling_follows_transformers_distribution(top_p, top_k):
    logits = torch.tensor([[0.1, 2.0, -1.0, 1.5, 0.9, 0.5]])
    warped = TemperatureLogitsWarper(0.7)(None, logits)
    warped = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 6)(None, warped))
    counts = Counter(next_tokens(logits.expand(20000, -1), [random.Random(0)] * 20000, 0.7, top_p, top_k))
    assert [counts[token] / 20000 for token in range(6)] == pytest.approx(warped.softmax(-1)[0].tolist(), abs=0.012)
