import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.runs import results_of, run_here, stages, traces, write_rows
from tests.tiny import save_tiny
from train.errors import RunError
from train.reporting.comparison import compare
from train.reporting.records import load_records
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
    assert table.changes[table.named("random")[0]].n == 4


def test_our_adapter_stays_its_arm_on_a_new_test_set_less_what_it_trained_on(finished, out, tmp_path, caplog):
    file = write_rows(tmp_path / "new.jsonl", [row | {"level": "easy"} for row in traces(10)[7:]])
    run_here(*finished, "task=evaluate", f"model.adapter={stages(out, 'sft')[0] / 'adapter'}", f"data.test={file}")
    assert "left out 1 of 3 problems" in caplog.text
    old, new = (
        next(r for r in load_records(out) if (r.method, r.benchmark) == ("tts", name)) for name in ("sums", "new")
    )
    assert (new.rate, new.training, new.adapter) == (0.5, old.training, old.adapter)
    assert [result.group for result in new.results.values()] == ["easy"] * 2


@pytest.mark.parametrize("setting", ["model.adapter", "evaluate.checkpoint", "model.name"])
def test_copied_weights_are_not_evaluated_on_what_they_trained_on(setting, finished, out, tmp_path, caplog):
    made = run_here(*finished, f"export={setting != 'model.adapter'}")
    copy = shutil.copytree(made.get("merged model", made["adapter"]), tmp_path / "copy")
    rows = [row | {"question": f"Problem: {row['question']} Box the answer."} for row in traces(10)[5:]]
    options = ["task=evaluate", f"{setting}={copy}", f"data.test={write_rows(tmp_path / 'new.jsonl', rows)}"]
    run_here(*finished, *options, f"out={tmp_path / 'elsewhere'}", "evaluate.max_tokens=2", "data.test_size=5")
    records = load_records(tmp_path / "elsewhere")
    assert {(len(r.results), r.left_out["was trained on"]) for r in records} == {(2, 3)}
    assert b"Ava" not in (copy / "ttsprune.json").read_bytes()


def test_an_adapter_at_a_scale_is_an_arm_of_its_own_and_ships_as_evaluated(finished, out):
    shipped = run_here(*finished, "model.adapter_scale=0.5")["adapter"]
    assert len(stages(out, "sft")) == 1
    assert json.loads((shipped / "adapter_config.json").read_text())["lora_alpha"] == 4
    assert sorted(row["name"] for row in results_of(out)) == ["base", "tts 0.5", "tts 0.5 (adapter_scale=0.5)"]
    assert (shipped / "README.md").read_text().count("| tuned |") == 1


def test_anyones_adapter_and_its_merged_checkpoint_write_what_ours_does(finished, out, tmp_path):
    adapter = shutil.copytree(stages(out, "sft")[0] / "adapter", tmp_path / "theirs")
    (adapter / "ttsprune.json").unlink()
    merged = run_here(*finished, "task=evaluate", f"model.adapter={adapter}", "export=true")["merged model"]
    run_here(*finished, "task=evaluate", f"evaluate.checkpoint={shutil.copytree(merged, tmp_path / 'whole')}")
    texts = {
        r.method: [row["response"] for row in read_jsonl(out / r.grades / "rows.jsonl")] for r in load_records(out)
    }
    assert texts["theirs"] == texts["whole"] == texts["tts"] != texts["base"]
    assert len(write_report(out).tables) == 1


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
        ("Is it 2?", "+objective.options.beta=1", "objective.options.beta=1: there is no such setting"),
        ("Is it 2?", "objective=preference +objective.options.bta=1", "options.bta=1: there is no such setting"),
        ("Is it 2?", "+method.options.depth=1", "method.options.depth=1: there is no such setting"),
        ("Is it 2?", "method=tts_log method.options.score=log", "must be one of"),
        ("Is it 2?", "+decode.options.tokens=1", "decode.options.tokens=1: there is no such setting"),
        ("Is it 2?", "sft.lora=null", "only LoRA adapters are trained"),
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


def test_forced_answers_under_two_cues_are_two_arms(smoke, out):
    for cue in (r"'So \boxed{'", r"'Thus \boxed{'"):
        run_here(*smoke, "task=evaluate", "decode=budget", "decode.options.tokens=4", f"model.cue={cue}")
    assert len({arm.label for arm in compare(load_records(out))[0].arms}) == 2


def test_a_corrected_gold_regrades_every_arm_alike_without_generating(finished, out, tmp_path, scripted):
    rows = [{"question": f"What is {n} + 0?", "answer": n + 1} for n in range(3)]
    options = [*finished, "task=evaluate", f"data.test={write_rows(tmp_path / 'own.jsonl', rows)}"]
    options.append("evaluate.max_tokens=200")
    scripted.answer = lambda question: question.split()[2]
    for decode in ("plain", "concise"):
        run_here(*options, f"decode={decode}")
    write_rows(tmp_path / "own.jsonl", [row | {"answer": row["answer"] - 1} for row in rows])
    scripted.asked.clear()
    run_here(*options)
    assert [r.metrics()["accuracy"] for r in load_records(out) if r.benchmark == "own"] == [1, 1]
    assert scripted.asked == []


def test_results_for_problems_that_left_the_file_are_shown_apart(finished, out, tmp_path, scripted):
    for rows in (traces(12)[8:], traces(14)[11:]):
        run_here(*finished, "task=evaluate", f"data.test={write_rows(tmp_path / 'own.jsonl', rows)}")
    assert {r.benchmark: len(r.results) for r in load_records(out)} == {"sums": 4, "own": 3, "former own": 3}
