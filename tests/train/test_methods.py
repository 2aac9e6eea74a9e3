import random
import re
import shutil
from dataclasses import replace
from pkgutil import resolve_name

import pytest
import torch

from tests.conftest import SMALL_MODEL
from tests.runs import results_of, rows_of, run_here, settings_for, stages, summary_of, traces, write_rows
from tests.scored import scored_trace
from tests.tiny import QUESTION, RESPONSE, save_tiny, tiny_model, tiny_tokenizer
from train.decoding import transformers_engine
from train.methods import Context, Example, Rewrite
from train.methods.core_measure import measure as measure_core
from train.methods.tokenskip import compress_text, cut_by_labels
from train.pipeline.prepare import prepare
from train.pipeline.stages.dataset import to_example
from train.pipeline.stages.grade import grade_file
from train.pipeline.stages.uncertainty import measure
from train.pipeline.tasks.training import choose_examples
from tts import ChatFormat, Core, Scorer, is_correct, prune_core, split_steps
from tts.text.tokens import tokenize_response

STEPS = ["Add 2 + 3 = 5.", " Hmm.", " Then 5 + 4 = 9.", " Okay then.", " It is 9."]


def apply(method, *overrides, **evidence):
    """A method as a plain function, on five steps with known scores."""
    scored = scored_trace(dict(zip(STEPS, (0.3, 0.01, 0.5, 0.02, 0.9), strict=True)))
    example = Example("2 and 3?", "9", scored.head, STEPS, scored.final, scored, {}, [])
    settings = settings_for("model.name=x", f"method={method}", *overrides)
    context = Context(settings, ChatFormat(tiny_tokenizer()), random.Random(0))
    text = resolve_name(settings.method.function)(replace(example, **evidence), context)
    return text if isinstance(text, Rewrite) else [index for index, step in enumerate(STEPS) if step.strip() in text]


@pytest.mark.parametrize("method", ["tts", "tts_log", "necessity"])
def test_a_ranking_by_probes_removes_the_two_steps_that_move_the_answer_least(method):
    assert apply(method) == [0, 2, 4]


def test_other_rankings_remove_their_own_lowest():
    uncertainty = {"surprisal": [5, 4, 3, 2, 1], "entropy": [1, 2, 3, 4, 5]}
    assert [apply(name, uncertainty=uncertainty) for name in uncertainty] == [[0, 1, 2], [2, 3, 4]]
    rng = random.Random(0)
    draws = [rng.random() for _ in STEPS]
    assert apply("random") == sorted(sorted(range(5), key=draws.__getitem__)[2:])
    assert apply("unpruned") == [0, 1, 2, 3, 4]


def test_a_rate_in_tokens_removes_more_steps_where_they_are_short():
    assert apply("tts", "rate=0.3", tokens=[4, 1, 10, 1, 4]) == [2, 4]


def test_shortest_keeps_the_shortest_correct_sample():
    assert apply("shortest", samples=["It is 9, of course.", "9."]) == Rewrite("9.")


@pytest.mark.parametrize("method", ["surprisal", "dropstep"])
def test_a_ranking_removes_its_share_of_steps_and_keeps_the_answer(method, finished, out):
    shutil.rmtree(stages(out, "dataset")[0])
    run_here(*finished, f"method={method}", "sft.steps=1")
    for row in rows_of(out, "dataset"):
        before, after = ([step.strip() for step in split_steps(row[key])] for key in ("original", "response"))
        assert len(after) == len(before) - (len(before) - 1) // 2
        remaining = iter(before)
        assert all(step in remaining for step in after)  # in their order
        assert after[-1] == before[-1]


@pytest.mark.parametrize("method", ["links", "tts_chain"])
def test_chain_methods_leave_no_number_ungrounded(method, finished, out):
    shutil.rmtree(stages(out, "dataset")[0])
    run_here(*finished, f"method={method}", "sft.steps=1")
    assert summary_of(out, "dataset")["ungrounded"] == 0
    for row in rows_of(out, "dataset"):
        sums = [re.findall(r"\d+ [-+] \d+ = \d+", row[key]) for key in ("original", "response")]
        assert sums[0] == sums[1] != []
        assert row["tokens"] < row["original_tokens"]


def test_tts_core_trains_on_capped_responses_that_settled_and_counts_the_rest(smoke, out, tmp_path, caplog):
    rows = traces(4, "qwen3")
    rows[0]["response"] = rows[0]["response"].partition(" check")[0]
    rows[1]["response"] = rows[1]["response"].partition("Then")[0]
    options = [
        f"traces={write_rows(tmp_path / 't.jsonl', rows)}",
        f"model.name={save_tiny(tmp_path / 'm', template='qwen3')}",
    ]
    run_here(*smoke, *options, "method=tts_core", "rate=0", "method.measure.options.confidence=0", "sft.steps=1")
    for row, source in zip(rows_of(out, "dataset"), [rows[0], *rows[2:]], strict=True):
        cut = source["response"].partition(" Wait")[0]
        assert row["response"] == f"{cut}\n\n</think>\n\nThe answer is $\\boxed{{{source['answer']}}}$."
    assert "1 training rows were dropped as unsettled at the cap" in caplog.text


def test_a_method_that_uses_capped_responses_gets_the_others_correct_ones_and_steps(smoke, out, tmp_path):
    rows = traces(5, "qwen3")
    rows[1]["response"] = rows[1]["response"].partition(" check")[0]
    options = [*smoke, f"traces={write_rows(tmp_path / 't.jsonl', rows)}", "sft.examples=3"]
    options.append(f"model.name={save_tiny(tmp_path / 'm', template='qwen3')}")
    out.mkdir()
    runs = [prepare(settings_for(*options, f"method={name}")) for name in ("random", "tts_core")]
    chosen = [[trace.gold for trace in choose_examples(run, grade_file(run))] for run in runs]
    assert chosen == [["12", "20", "24"], ["12", "16", "20", "24"]]


def test_tts_core_does_not_keep_a_final_part_that_the_cap_cut_short():
    scorer = Scorer(tiny_model(), tiny_tokenizer("qwen3"))
    row = {"question": "24 - 5?", "gold": "19", "response": "<think>\nSo 24 - 5 = 19.\n</think>\n\nFirst, 24 - 5 = 1"}
    core = Core(**measure_core(to_example(scorer.chat, row | {"finished": False}), scorer, confidence=0))
    assert prune_core(core, final=None).endswith("</think>\n\nThe answer is $\\boxed{19}$.")


def test_a_row_left_with_no_reasoning_is_counted(smoke, out, tmp_path, caplog):
    rows = [traces(1)[0], traces(2)[1] | {"response": "So she has \\boxed{16} books."}]
    run_here(*smoke, f"traces={write_rows(tmp_path / 't.jsonl', rows)}", "method=unpruned", "sft.steps=1")
    assert "1 training rows have no reasoning left" in caplog.text


def test_surprisal_and_entropy_equal_a_plain_pass(monkeypatch):
    monkeypatch.setattr("train.pipeline.stages.uncertainty._CHUNK", 17)
    model, chat = tiny_model(), ChatFormat(tiny_tokenizer())
    measured = measure(model, chat, {"question": QUESTION, "response": RESPONSE}, 4096)
    ids = chat.encode(chat.prompt(QUESTION))
    for index, step in enumerate(tokenize_response(chat, RESPONSE).step_ids):
        ids += step
        predicted = torch.distributions.Categorical(logits=model(torch.tensor([ids])).logits[0, -len(step) - 1 : -1])
        assert measured["surprisal"][index] == pytest.approx(
            -predicted.log_prob(torch.tensor(step)).mean().item(), abs=1e-4
        )
        assert measured["entropy"][index] == pytest.approx(predicted.entropy().mean().item(), abs=1e-4)


def test_a_users_method_is_one_function_and_editing_it_redoes_the_rows(smoke, out, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "def shortest(example, context):\n"
    source += "    return example.without_lowest([len(step) for step in example.steps], context.rate)\n"
    for text in (source, source + "# a comment\n", source.replace("len(", "-len(")):
        (tmp_path / "mine.py").write_text(text)
        run_here(*smoke, "method=random", "method.name=mine", "method.function=mine.shortest", "sft.steps=1")
    assert len(stages(out, "dataset")) == 2
    assert results_of(out)[1]["method"] == "mine"


@pytest.mark.slow
def test_tokenskip_keeps_its_share_of_tokens_and_damages_nothing(small_tokenizer):
    text = "So the area of the circle is 3.14 times \\frac{1}{2} of the radius, which we have already worked out. " * 40
    chat = ChatFormat(small_tokenizer)
    short = compress_text(text, 0.4, settings_for("recipe=smoke").compressor, chat, keep_digits=True)
    assert 0.45 < len(chat.encode(short)) / len(chat.encode(text)) < 0.75
    assert short.count("3.14") == 40
    assert set(re.findall(r"\\?[A-Za-z]+", short)) <= set(re.findall(r"\\?[A-Za-z]+", text))


def test_labels_cut_the_original_spelling():
    labels = [("Zoe\u0308", True), ("has", False), ("3", True), (".", False), ("14", True), ("now", False)]
    assert cut_by_labels("Zoë has 3.14 now", labels) == "Zoë 3.14"


def test_published_tokenskip_trains_once_and_is_told_its_ratio(smoke, out):
    for rate in (0.2, 0.4):
        run_here(*smoke, "method=tokenskip_published", f"rate={rate}")
    assert len(stages(out, "sft")) == 1
    assert [row["rate"] for row in results_of(out)] == ["0.0", "0.2", "0.4"]
    prompts = [tiny_tokenizer().decode(row["input_ids"][: row["prompt_tokens"]]) for row in rows_of(out, "dataset")]
    ratios = {ratio for prompt in prompts for ratio in re.findall(r"<\|eot_id\|>(.*?)<\|eot_id\|>", prompt)}
    assert len(ratios) > 1
    assert ratios <= {"0.5", "0.6", "0.7", "0.8", "0.9"}


@pytest.mark.slow
def test_st_icl_samples_after_exemplars_and_trains_on_the_shortest_without_them(
    out, tmp_path, small_tokenizer, monkeypatch
):
    prompts, generate = [], transformers_engine.generate

    def spy(model, requests, *arguments, **options):
        prompts.append([small_tokenizer.decode(request.prompt_ids) for request in requests])
        return generate(model, requests, *arguments, **options)

    monkeypatch.setattr(transformers_engine, "generate", spy)
    rows = [
        {"question": f"Ava has {a} apples and gets 2 more. How many has she?", "answer": a + 2}
        | {"response": "Let me think about this with great care. " * 8 + f"The answer is {a + 2}."}
        for a in (3, 5)
    ]
    shown = [
        {"question": f"Ben has {a} kites and gets {b} more. How many has he?", "answer": a + b}
        | {"response": f"{a} + {b} = {a + b}. The answer is {a + b}."}
        for a, b in ((4, 4), (6, 3), (1, 5))
    ]
    exemplars = f"method.search.exemplars={write_rows(tmp_path / 'shown.jsonl', shown)}"
    small = ["method.search.few_shot=6", "method.search.shots=3", "generate.max_tokens=48", "evaluate.max_tokens=1"]
    small += ["sft.steps=1", "sft.batch_size=2", "data.test_size=1", f"traces={write_rows(tmp_path / 't.jsonl', rows)}"]
    run_here("recipe=smoke", f"model.name={SMALL_MODEL}", "method=st_icl", exemplars, f"out={out}", *small)
    assert len(prompts[0]) == 12
    assert all("6 + 3 = 9" in prompt for prompt in prompts[0])
    assert not any("kites" in prompt for later in prompts[1:] for prompt in later)
    for row, source in zip(rows_of(out, "dataset"), rows, strict=True):
        samples = [s for s in rows_of(out, "search") if s["question"] == row["question"] and s["finished"]]
        lengths = [s["tokens"] for s in samples if is_correct(s["response"], source["answer"])]
        assert row["tokens"] == min([*lengths, row["original_tokens"]])
        assert "kites" not in small_tokenizer.decode(row["input_ids"])
    assert summary_of(out, "dataset")["achieved_rate"] > 0.2
