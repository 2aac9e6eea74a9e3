import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from tests.runs import run_here, settings_for, stages, traces, write_rows
from tests.tiny import save_tiny
from train.data.problems import load_problems
from train.data.word_problems import word_problems
from train.errors import RunError
from train.pipeline import arms
from train.pipeline.prepare import prepare
from train.reporting.comparison import compare
from train.reporting.records import load_records, save_record
from train.reporting.report import write_report
from train.store.files import read_jsonl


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


def test_an_arm_joins_a_table_of_which_only_the_records_were_kept(finished, out):
    base = load_records(out)[0]
    for folder in stages(out, "evaluate"):
        shutil.rmtree(folder)
    assert "base on" not in run_here(*finished, "evaluate.base=false", "dry_run=true")["plan"]
    run_here(*finished, "evaluate.base=false", "method=random")
    [table] = compare(load_records(out))
    assert len(stages(out, "evaluate")) == 1
    assert load_records(out)[0] == base
    assert table.change(*table.named("random"), *table.benchmarks, "base") is not None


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
        ("Is it 2?", "decode=budget decode.options.tokens=abc", "decode.options.tokens='abc': .* integer"),
        ("Is it 2?", "decode=early_exit decode.options.before=Wait", "decode.options.before='Wait': .* list"),
        ("Is it 2?", "decode=early_exit decode.options.confidence=95", "confidence=95: .* less than or equal to 1"),
        ("Is it 2?", "method=tts_core method.options.final=Done", "method.options.final='Done': .*ANSWER"),
        ("Is it 2?", "method=tts_core +method.measure.options.skip=1", "options.skip=1: there is no such setting"),
        ("Is it 2?", "method=tts_core method.measure.options.longest_skip=0", "nothing to thin by"),
        ("Is it 2?", "method=core_random method.options.longest_skip=0", "options.longest_skip=0: .* greater than 0"),
        ("Is it 2?", "method=unpruned objective=preference", "nothing to prefer"),
    ],
)
def test_what_cannot_work_is_refused_before_any_stage(question, setting, cause, smoke, out, tmp_path):
    file = write_rows(tmp_path / "q.jsonl", [{"question": question, "answer": 2}])
    with pytest.raises(RunError, match=cause):
        run_here(*smoke, *setting.split(), f"data.test={file}")
    assert not list(out.glob("*-*"))


def test_thinking_off_is_not_graded_as_a_block_that_the_prompt_opened(smoke, out, tmp_path):
    model = save_tiny(tmp_path / "m", template="deepseek_r1_distill")
    for decode in ("plain", "no_think"):
        run_here(*smoke, "task=evaluate", f"model.name={model}", f"decode={decode}", "evaluate.max_tokens=2")
    rows = {r.method: read_jsonl(out / r.grades / "rows.jsonl")[0] for r in load_records(out)}
    assert [(row["opening"], row["thinking_tokens"]) for row in rows.values()] == [("<think>\n", 2), ("", 0)]


def test_anyones_adapter_is_merged_into_each_base_that_it_is_given(finished, out, tiny_folder, tmp_path):
    adapter = shutil.copytree(stages(out, "sft")[0] / "adapter", tmp_path / "theirs")
    other = shutil.copytree(tiny_folder, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["model.norm.weight"] = weights["model.norm.weight"] * 2
    save_file(weights, other / "model.safetensors", {"format": "pt"})
    options = [*finished, "task=evaluate", f"model.adapter={adapter}", "export=true", "evaluate.max_tokens=2"]
    merged = [run_here(*options, f"model.name={base}")["merged model"] for base in (tiny_folder, other)]
    first, second = (load_file(folder / "model.safetensors")["model.norm.weight"] for folder in merged)
    assert second.tolist() == (2 * first).tolist()


def test_an_adapter_whose_rows_are_gone_is_evaluated_with_a_warning(finished, out, caplog):
    shutil.rmtree(stages(out, "dataset")[0])
    run_here(*finished, "task=evaluate", f"model.adapter={stages(out, 'sft')[0] / 'adapter'}")
    assert "may hold problems on which the adapter was trained" in caplog.text


def test_forced_answers_under_two_cues_are_two_arms(smoke, out):
    for cue in (r"'So \boxed{'", r"'Thus \boxed{'"):
        run_here(*smoke, "task=evaluate", "decode=budget", "decode.options.tokens=4", f"model.cue={cue}")
    assert len({arm.label for arm in compare(load_records(out))[0].arms}) == 2


def test_a_table_says_when_two_graders_are_in_it_until_the_job_regrades(finished, out, caplog):
    save_record(out, replace(load_records(out)[1], grader=None))
    write_report(out)
    assert "different versions graded these arms: base | tts 0.5" in caplog.text
    caplog.clear()
    run_here(*finished)
    write_report(out)
    assert "different versions" not in caplog.text
