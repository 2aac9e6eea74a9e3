from contextlib import suppress
from itertools import count

import pytest

from tests.runs import run_here, stages
from tests.tiny import tiny_model
from train.decoding import journal as journal_module
from train.decoding.dialogue import Reply, converse
from train.decoding.journal import Journal
from train.decoding.request import Callbacks, Request
from train.decoding.transformers_engine import GREEDY, generate
from train.store.files import read_jsonl

KEYS = ["0", "1", "2"]


class Killed(Exception):
    pass


def dialogue(seed):
    first = yield Request("", [5, 6, 7], 21, seed)
    trial = yield Request("", [5, 6, 7, *first.ids], 2, seed, greedy=True)
    second = yield Request("", [5, 6, 7, *first.ids, 9], 40, seed)
    assert len(trial.logps) == 2
    return Reply(first.ids + second.ids, finished=False)


def attempt(folder, model, steps=None, temperature=1.0):
    journal, counts, replies = Journal(folder, KEYS), [], {}

    def tick(rows):
        counts.append(rows)
        if len(counts) == steps:
            raise Killed

    def engine(requests, follow):
        sampling = GREEDY.model_copy(update={"temperature": temperature})
        return generate(model, requests, sampling, Callbacks(follow, tick, journal.note), stop_ids=[], batch_size=3)

    with suppress(Killed):
        replies = dict(converse(engine, {key: dialogue(int(key)) for key in KEYS}, journal))
    return {key: reply.ids for key, reply in replies.items()}, sum(counts)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_responses_that_were_interrupted_twice_end_as_unbroken_ones(family, tmp_path_factory):
    model, folder = tiny_model(family), tmp_path_factory.mktemp("broken")
    expected, tokens = attempt(tmp_path_factory.mktemp("unbroken"), model)
    attempt(folder, model, steps=18)
    attempt(folder, model, steps=42)
    replies, left = attempt(folder, model)
    assert replies == expected
    assert (tokens, left) == (3 * 63, 3 * (1 + 2 + 8))


def test_what_a_response_had_written_stays_although_new_draws_would_differ(tmp_path):
    model = tiny_model()
    (tmp_path / "unbroken").mkdir()
    expected, _ = attempt(tmp_path / "unbroken", model)
    attempt(tmp_path, model, steps=18)
    replies, _ = attempt(tmp_path, model, temperature=0.01)
    assert all(replies[key][:16] == expected[key][:16] and replies[key] != expected[key] for key in KEYS)


def test_a_torn_line_and_what_follows_a_gap_are_ignored(tmp_path):
    journal, request = Journal(tmp_path, ["a"]), Request("a", [5], 99, 0)
    journal.resume(request)
    for length in range(1, 70):
        journal.note("a", range(length))
    [file] = tmp_path.iterdir()
    lines = file.read_text().splitlines(keepends=True)
    for kept, length in ((lines, 64), ([*lines[:3], lines[3][:-9]], 48), ([lines[0], *lines[2:]], 16)):
        file.write_text("".join(kept))
        assert Journal(tmp_path, ["a"]).resume(request).begun == tuple(range(length))
    assert Journal(tmp_path, ["a"]).resume(Request("a", [6], 99, 0)).begun == ()


def test_an_interrupted_evaluation_goes_on_from_its_tokens(smoke, out, tmp_path, monkeypatch):
    options, resumed, calls = [*smoke, "task=evaluate", "evaluate.max_tokens=24"], [], count()
    run_here(*options, f"out={tmp_path / 'unbroken'}")
    note, resume = Journal.note, Journal.resume

    def fail_once(journal, key, ids):
        note(journal, key, ids)
        if len(ids) == journal_module._PIECE + 1 and not next(calls):
            raise Killed

    monkeypatch.setattr(Journal, "note", fail_once)
    with pytest.raises(Killed):
        run_here(*options)
    monkeypatch.setattr(Journal, "resume", lambda *both: resumed.append(resume(*both)) or resumed[-1])
    run_here(*options)
    assert max(len(request.begun) for request in resumed) == 16
    [expected], [folder] = stages(tmp_path / "unbroken", "evaluate"), stages(out, "evaluate")
    assert read_jsonl(folder / "rows.jsonl") == read_jsonl(expected / "rows.jsonl")
    assert not (folder / "parts").exists()
