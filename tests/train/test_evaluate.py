import shutil

import pytest

from tests.runs import run_here, settings_for, stages, traces, write_rows
from tests.tiny import save_tiny
from train import arms
from train.data.problems import load_problems
from train.data.word_problems import word_problems
from train.errors import RunError
from train.preflight import prepare
from train.results.records import load_records, save_record
from train.results.report import write_report
from train.runtime.store import read_jsonl


def test_controls_and_a_controlled_adapter_share_the_trained_arms_table(finished, out):
    budget = ["decode=budget", "decode.options.tokens=4"]
    run_here(*finished, "task=evaluate", "decode=concise")
    run_here(*finished, "task=evaluate", *budget)
    run_here(*finished, *budget)
    assert len(stages(out, "sft")) == 1
    assert [(r.method, r.decoder) for r in load_records(out)] == [
        ("base", "plain"), ("budget", "budget"), ("concise", "concise"), ("tts", "plain"), ("tts", "budget"),
    ]  # fmt: skip
    assert len(write_report(out).tables) == 1


def test_our_adapter_stays_its_arm_on_a_new_test_set_less_what_it_trained_on(finished, out, tmp_path, caplog):
    file = write_rows(tmp_path / "new.jsonl", [row | {"level": "easy"} for row in traces(10)[7:]])
    run_here(*finished, "task=evaluate", f"model.adapter={stages(out, 'sft')[0] / 'adapter'}", f"data.test={file}")
    assert "left out 1 of 3 problems" in caplog.text
    old, new = (
        next(r for r in load_records(out) if (r.method, r.benchmark) == ("tts", name)) for name in ("sums", "new")
    )
    assert (new.rate, new.training, new.adapter, new.groups) == (0.5, old.training, old.adapter, ["easy"] * 2)


def test_anyones_adapter_and_its_merged_checkpoint_write_what_ours_does(finished, out, tmp_path):
    adapter = shutil.copytree(stages(out, "sft")[0] / "adapter", tmp_path / "theirs")
    merged = run_here(*finished, "task=evaluate", f"model.adapter={adapter}", "export=true")["merged model"]
    run_here(*finished, "task=evaluate", f"evaluate.checkpoint={shutil.copytree(merged, tmp_path / 'whole')}")
    texts = {
        r.method: [row["response"] for row in read_jsonl(out / r.grades / "rows.jsonl")] for r in load_records(out)
    }
    assert texts["theirs"] == texts["whole"] == texts["tts"] != texts["base"]
    assert len(write_report(out).tables) == 1


def test_adding_a_test_set_after_a_held_out_run_keeps_the_training_problems(finished, out, tmp_path, caplog):
    own, new = write_rows(tmp_path / "own.jsonl", word_problems(30)), write_rows(tmp_path / "new.jsonl", traces(3))
    options = [*finished, "traces=null", f"data.train={own}", "data.test=null"]
    first = prepare(settings_for(*options))
    record = load_records(out)[1]
    save_record(out, type(record)(**vars(record) | {"training": arms.training(first)}))
    assert load_problems(settings_for(*options, f"data.test={new}", "data.test_size=50")).train == first.problems.train
    seen = write_rows(tmp_path / "seen.jsonl", [{"question": first.problems.train[0].question, "answer": 1}])
    assert first.problems.train[0] not in load_problems(settings_for(*options, f"data.test={seen}")).train
    assert "so this one starts anew" in caplog.text


@pytest.mark.parametrize(
    ("question", "setting", "cause"),
    [
        ("Is <|im_end|> 2?", "seed=0", r"holds <\|im_end\|>"),
        ("Is it 2?", "decode=no_think", "no thinking to switch off"),
        ("Is it 2?", "decode=budget", "below evaluate.max_tokens"),
    ],
)
def test_what_evaluation_cannot_do_is_refused_before_training(question, setting, cause, smoke, out, tmp_path):
    with pytest.raises(RunError, match=cause):
        run_here(
            *smoke, setting, f"data.test={write_rows(tmp_path / 'q.jsonl', [{'question': question, 'answer': 2}])}"
        )
    assert not list(out.glob("*-*"))


def test_thinking_off_is_not_graded_as_a_block_that_the_prompt_opened(smoke, out, tmp_path):
    model = save_tiny(tmp_path / "m", template="deepseek_r1_distill")
    for decode in ("plain", "no_think"):
        run_here(*smoke, "task=evaluate", f"model.name={model}", f"decode={decode}", "evaluate.max_tokens=2")
    rows = {r.method: read_jsonl(out / r.grades / "rows.jsonl")[0] for r in load_records(out)}
    assert [(row["opening"], row["thinking_tokens"]) for row in rows.values()] == [("<think>\n", 2), ("", 0)]
