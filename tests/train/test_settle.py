import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel

from tests.ranks import train_on_ranks
from tests.runs import assert_same_adapter, rows_of, run_here, settings_for, stages, summary_of, traces, write_rows
from tests.tiny import QUESTION, VOCAB, native_response, tiny_model, tiny_tokenizer
from train.data.problems import load_problems
from train.errors import RunError
from train.methods import settle
from train.pipeline.stages.dataset import training_row
from train.reporting.labels import names_of
from train.reporting.records import load_records
from train.store.files import read_json, read_jsonl
from tts import ChatFormat, Scorer, UnscorableTrace

TOKENIZER = tiny_tokenizer("qwen3")
CLOSING = TOKENIZER.convert_tokens_to_ids("</think>")
CONTEXT = SimpleNamespace(chat=ChatFormat(TOKENIZER))


def example(response, finished=True, measured=None):
    return SimpleNamespace(question=QUESTION, response=response, finished=finished, measured=measured)


@pytest.fixture
def last_number(monkeypatch):
    """Readouts that give the last sum so far, since a random model's never settle."""

    def early_exits(scorer, runner, tips, drafts):
        def text(node):
            return "" if node < 0 else text(runner.tree.parents[node]) + TOKENIZER.decode(runner.tree.tokens[node])

        return [text(tip).rpartition("= ")[2].partition(".")[0][:3] for tip in tips]

    monkeypatch.setattr(Scorer, "early_exits", early_exits)


@pytest.fixture
def settling(thinker, tmp_path, out, last_number):
    """Responses without golds."""
    rows = [{"question": row["question"], "response": row["response"]} for row in traces(template="qwen3")]
    file = write_rows(tmp_path / "bare.jsonl", rows)
    return ["recipe=smoke", f"model.name={thinker}", f"traces={file}", "objective=settle", f"out={out}"]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["So", ".\n\n", "Then", ".", " Wait", ",", " wait", ".\n\n", "Wait"], [2, 4, 8]),
        (["So", "\n", "\n", "\n", "Then", "\n", "x", "\n\n"], [4]),
    ],
)
def test_a_boundary_comes_before_each_paragraph_and_each_doubt(pieces, expected):
    assert settle.boundaries(pieces) == expected


@pytest.mark.parametrize(("family", "bias"), [("llama", 2.5), ("qwen3_5_text", 3.0)])
def test_readouts_in_one_tree_are_those_of_each_prefix_alone(family, bias, monkeypatch):
    monkeypatch.setattr(settle, "_AT_ONCE", 2)
    model, brace = tiny_model(family), torch.zeros(VOCAB)
    brace[TOKENIZER.convert_tokens_to_ids("}")] = bias  # so that its answers end
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + brace)
    scorer = Scorer(model, TOKENIZER, pass_tokens=48)
    paragraphs = ["<think>\nOkay.\n\n", "So 15 + 9 = 24.\n\n", "Then 24 - 5 = 19.", " Wait, yes.\n\n", "It is 19.\n"]
    read = settle.read_out(example("".join(paragraphs) + "</think>\n\nSo \\boxed{19}."), scorer)
    alone = []
    for count in range(1, 6):
        runner, context = scorer.new_runner(), scorer.chat.prompt(QUESTION) + "".join(paragraphs[:count])
        alone += scorer.early_exits(runner, [runner.tree.extend(-1, scorer.chat.encode(context))], [None])
    assert read["answers"] == alone
    assert len(set(alone)) > 2
    cut_off = settle.read_out(example("".join(paragraphs), finished=False), scorer)
    assert (cut_off["answers"], cut_off["ended"]) == (alone[:-1], False)
    with pytest.raises(UnscorableTrace, match="no thinking"):
        settle.read_out(example("So 24.\n\nThen \\boxed{19}."), scorer)


def test_a_stop_is_where_no_later_readout_differs_and_before_a_cap_only_in_the_first_half():
    rng, values = random.Random(0), {"0.5": 0.5, "\\frac{1}{2}": 0.5, "7": 7, None: None}
    for _ in range(200):
        answers = [*rng.choices(list(values), k=rng.randrange(6)), rng.choice(["0.5", "7"])]
        places = list(range(len(answers)))
        stable = [place for place in places if len({values[answer] for answer in answers[place:]}) == 1]
        early = [place for place in stable if place <= places[-1] / 2]
        for ended, stops in ((True, stable), (False, early)):
            measured = {"places": places, "answers": answers, "ended": ended}
            row = settle.label(example("<think>\nHmm, hmm", measured=measured), CONTEXT)
            assert (list(row.go_on), list(row.stop)) == (places[: stable[0]], stops)
    assert settle.label(example("", measured={"places": [1], "answers": [None], "ended": True}), None).dropped


@pytest.mark.parametrize("template", ["qwen3", "deepseek_r1_distill", "nemotron_3_nano", "gptoss"])
def test_a_capped_doubt_stays_open_and_is_trained_on_up_to_its_last_label(template, last_number):
    scorer = Scorer(tiny_model(), tiny_tokenizer(template))
    solved, doubt = "Okay.\n\nThen 24 - 5 = 19. So the answer is 19.\n\n", "Hmm, let me check the zebra once more.\n\n"
    capped = example(native_response(template, solved + 9 * doubt + "CAP").partition("CAP")[0], finished=False)
    capped.measured = settle.read_out(capped, scorer)
    rewrite = settle.label(capped, SimpleNamespace(chat=scorer.chat))
    row = training_row(scorer.chat, QUESTION, capped.response, rewrite)
    response = row.input_ids[row.prompt_tokens : -1]
    assert [TOKENIZER.decode(response[:place]).count("zebra") for place in row.stop] == [0, 1, 2, 3]
    assert TOKENIZER.decode(response[: row.stop[0]]).endswith(solved)
    assert len(response) == row.stop[-1] + 1


@pytest.mark.parametrize("spelling", ["p.jsonl", "./p.jsonl"])
def test_a_missing_answer_does_not_move_a_whole_file_to_the_test(spelling, tmp_path):
    rows = [{"question": f"What is {n} + {n}?", "answer": 2 * n if n % 70 else None} for n in range(200)]
    write_rows(tmp_path / "p.jsonl", rows)
    options = ["model.name=m", "data.train=p.jsonl", f"data.test={spelling}"]
    pruning, settling = (load_problems(settings_for(*options, arm)) for arm in ("method=tts", "objective=settle"))
    assert settling.test == pruning.test
    assert [problem for problem in settling.train if problem.gold] == pruning.train


@torch.no_grad()
def predictions(model, row):
    """For each token of the response, the distribution that it was drawn from."""
    return model(torch.tensor([row["input_ids"]])).logits[0, row["prompt_tokens"] - 1 : -1].double().softmax(-1)


def mean_kl(before, now):
    return (before * (before / now).log()).sum(-1).mean()


def if_not_closing(probabilities):
    rest = torch.cat([probabilities[:, :CLOSING], probabilities[:, CLOSING + 1 :]], dim=1)
    return rest / rest.sum(-1, keepdim=True)


def losses(model, start, row):
    now, before = predictions(model, row), predictions(start, row)
    closing = now[:, CLOSING]
    decision = -(0.1 * closing[row["stop"]].log().sum() + (1 - closing[row["go_on"]]).log().sum())
    places = row["stop"] + row["go_on"]
    others = [index for index in range(len(now)) if index not in places]
    drift = mean_kl(before[others], now[others]) + mean_kl(if_not_closing(before[places]), if_not_closing(now[places]))
    return decision.item() / len(places), drift.item()


def test_it_learns_to_stop_where_the_answer_settled_and_its_loss_is_the_stated_one(settling, out):
    options = [*settling, "sft.learning_rate=2e-2", "sft.schedule=constant_with_warmup", "sft.warmup=0"]
    adapter = run_here(*options, "sft.steps=12")["adapter"]
    rows = rows_of(out, "dataset")
    base, tuned = tiny_model(), PeftModel.from_pretrained(tiny_model(), adapter)
    for row in rows:
        response = row["input_ids"][row["prompt_tokens"] :]
        following = [TOKENIZER.decode(response[place:]) for place in row["stop"]]
        assert [text[:8] for text in following] == [" Wait, l", "</think>"]
        closing = predictions(tuned, row)[:, CLOSING]
        assert closing[row["stop"]].min() > 5 * closing[row["go_on"]].max()
    saved = sum(row["stop"][1] - row["stop"][0] for row in rows) / sum(row["tokens"] for row in rows)
    assert summary_of(out, "dataset")["achieved_rate"] == pytest.approx(saved)
    step = read_jsonl(run_here(*options, "sft.steps=13")["adapter"].parent / "log.jsonl")[-1]
    decision, drift = torch.tensor([losses(tuned, base, row) for row in rows]).mean(0).tolist()
    assert (step["loss"], step["kl"]) == pytest.approx((decision + 0.2 * drift, drift), rel=1e-3)
    assert [record.method for record in load_records(out)] == ["base", "settle", "settle"]


@pytest.mark.slow
def test_it_trains_on_from_an_adapter_whose_own_responses_it_labels_and_holds_to(
    thinker, out, tmp_path, scripted, last_number
):
    def text(question, prompt, tuned):
        reasoning = "Okay.\n\n" * (1 if tuned else 3) + "So 5 + 6 = 11.\n\nHmm. Wait, yes.\n"
        return native_response("qwen3", reasoning, f"So \\boxed{{{scripted.answer(question)}}}.")

    scripted.text = text
    options = ["recipe=smoke", f"model.name={thinker}", f"out={out}", "evaluate.max_tokens=99"]
    start = run_here(*options, "method=unpruned", "sft.learning_rate=2e-2")["adapter"]
    bare = write_rows(tmp_path / "questions.jsonl", [{"question": f"Name a prime above {n}0."} for n in range(1, 6)])
    options += ["objective=settle", f"model.adapter={start}", f"data.train={bare}", "data.test=sums"]
    adapter = run_here(*options)["adapter"]
    record = max(load_records(out), key=lambda record: record.method == "settle")
    rows = read_jsonl(out / record.dataset / "rows.jsonl")
    assert [row["response"].count("Okay") for row in rows] == [1] * 5
    first, *_, last = read_jsonl(adapter.parent / "log.jsonl")
    assert first["kl"] == pytest.approx(0, abs=1e-6)
    assert last["kl"] > 1e-5
    assert "settle (after unpruned)" in names_of(load_records(out))
    assert "sft.lora.rank" not in record.training
    assert set(read_json(start / "ttsprune.json")["seen"]) < set(read_json(adapter / "ttsprune.json")["seen"])
    assert not (adapter / "ref").exists()


@pytest.mark.parametrize(("launch", "trains_on"), [("zero2", False), ("zero3", False), ("zero3", True)])
def test_two_ranks_give_the_adapter_of_one_process(launch, trains_on, settling, out, monkeypatch):
    single = out.with_name("single")
    if trains_on:
        settling += [f"model.adapter={run_here(*settling, f'out={out.with_name(launch)}')['adapter']}"]
    run_here(*settling, f"out={single}")
    shutil.copytree(single, out, ignore=shutil.ignore_patterns("sft-*"))
    monkeypatch.setattr("train.runtime.launch.run_worker", train_on_ranks)
    run_here(*settling, f"launch={launch}", "launch.processes=2")
    assert summary_of(out, "sft")["engine"] == "DeepSpeedEngine"
    assert_same_adapter(*stages(single, "sft"), *stages(out, "sft"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method=tts_core", "takes no method"),
        ("task=prune", "prunes nothing"),
        ("export_rows=true", "no rows for SFT"),
        ("objective.options.kl_weight=0", "kl_weight"),
        ("+sft.trainer.loss_type=dft", "sets its losses itself"),
        ("model.template_kwargs={enable_thinking:false}", "needs a model that thinks"),
    ],
)
def test_what_it_cannot_do_is_refused_before_any_work(override, message, settling, out):
    with pytest.raises(RunError, match=message):
        run_here(*settling, "++" + override if "kwargs" in override else override)
    assert not stages(out, "*")
