import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.runs import results_of, rows_of, run_here, settings_for, stages, summary_of, traces, write_rows
from tests.tiny import TEMPLATES, save_tiny, tiny_model, tiny_tokenizer
from train.errors import RunError
from train.models.adapters import load_adapter
from train.pipeline.stages.score import summarize
from train.pipeline.stages.tune import build_trainer
from train.reporting.report import write_report
from train.runtime.worker import Job
from train.store.files import read_jsonl
from train.store.table import Table
from tts import ScoredTrace, prune

NAMES = ("grade", "score", "dataset", "sft", "evaluate")


def counts(out):
    return [len(stages(out, name)) for name in NAMES]


def test_a_run_prunes_trains_evaluates_and_exports(smoke, out, tiny_folder):
    paths = run_here(*smoke, "export=true")
    assert [row["response"] for row in rows_of(out, "dataset")] == [
        prune(ScoredTrace.from_dict(row), 0.5) for row in rows_of(out, "score")
    ]
    assert [(row["method"], row["rate"], row["n"]) for row in results_of(out)] == [
        ("base", "0.0", "4"),
        ("tts", "0.5", "4"),
    ]
    ids = torch.arange(12)[None]
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_folder), paths["adapter"])(ids).logits
    assert (tuned - tiny_model()(ids).logits).abs().max() > 0.01
    torch.testing.assert_close(
        AutoModelForCausalLM.from_pretrained(paths["merged model"])(ids).logits, tuned, atol=1e-4, rtol=0
    )


def test_each_change_redoes_exactly_the_stages_that_depend_on_it(smoke, out, tiny_folder, tmp_path, monkeypatch):
    model, file = shutil.copytree(tiny_folder, tmp_path / "model"), write_rows(tmp_path / "t.jsonl", traces())
    smoke = [*smoke, f"model.name={model}", f"traces={file}", "sft.steps=1", "evaluate.max_tokens=2"]
    run_here(*smoke)
    assert counts(out) == [3, 1, 1, 1, 2]
    run_here(*smoke, "rate=0.3")
    assert counts(out) == [4, 1, 2, 2, 3]
    write_rows(file, traces(7))
    run_here(*smoke)
    assert counts(out) == [5, 1, 3, 3, 4]
    template = model / "chat_template.jinja"
    template.write_text("Hello. " + template.read_text())
    run_here(*smoke)
    assert counts(out) == [8, 2, 4, 4, 6]
    tiny_model(initializer_range=0.1).save_pretrained(model)
    run_here(*smoke)
    assert counts(out) == [11, 3, 5, 5, 8]
    monkeypatch.setattr("train.runtime.launch.run_worker", None)  # any work would now fail
    moved = out.rename(tmp_path / "moved")
    run_here(*smoke, f"out={moved}", f"model.name={model.rename(tmp_path / 'renamed')}", "sft.micro_batch_size=1")
    assert counts(moved) == [11, 3, 5, 5, 8]


def test_a_new_hub_revision_is_another_model(monkeypatch, tmp_path):
    from train.store.identity import identify

    fingerprints = set()
    for commit in ("aaa", "bbb"):
        monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, c=commit, **__: f"snapshots/{c}/config.json")
        identity = identify("model.name", "some/model", None, tmp_path)
        assert identity.revision == commit
        fingerprints.add(identity.fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_loss_covers_the_reasoning_and_one_end_token_and_no_prompt(template, out, tmp_path):
    model, file = save_tiny(tmp_path / "m", template=template), write_rows(tmp_path / "t.jsonl", traces(4, template))
    options = ["recipe=smoke", f"model.name={model}", f"traces={file}", f"out={out}", "method=unpruned"]
    run_here(*options, "sft.steps=1", "evaluate.max_tokens=1")
    trainer = build_trainer(
        Job(tmp_path, settings_for(*options), {"dataset": stages(out, "dataset")[0].name, "steps": 1})
    )
    tokenizer, seen = tiny_tokenizer(template), set()
    responses = {row["response"] + TEMPLATES[template]: row["question"] for row in traces(4, template)}
    for batch in trainer.get_train_dataloader():
        for ids, labels in zip(batch["input_ids"], batch["labels"], strict=True):
            supervised = tokenizer.decode(labels[labels != -100])
            turn = [{"role": "user", "content": responses[supervised] + "\nThink step by step."}]
            expected = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
            prompt = tokenizer.decode(ids[: (labels != -100).int().argmax()])
            assert (
                prompt.split("Reasoning:")[-1] == expected.split("Reasoning:")[-1]
            )  # gpt-oss prints today's date before
            seen.add(supervised)
    assert seen == set(responses)


def test_long_rows_are_dropped_and_counted_and_never_cut(smoke, out, tmp_path, caplog):
    rows = traces(3)
    for row, filler in zip(rows, (0, 150, 400), strict=True):
        row["response"] = "Hmm, what is next here? " * filler + row["response"]
    model = save_tiny(tmp_path / "m", max_position_embeddings=8192)
    options = [f"traces={write_rows(tmp_path / 't.jsonl', rows)}", f"model.name={model}", "sft.max_length=3000"]
    run_here(*smoke, *options, "method=unpruned", "sft.steps=1", "sft.batch_size=2")
    assert summary_of(out, "dataset")["dropped"] == {"too_long": 1}
    assert "1 training rows were dropped" in caplog.text
    lengths = [len(row["input_ids"]) for row in rows_of(out, "dataset")]
    assert max(lengths) > 1024  # TRL's default cut
    assert read_jsonl(stages(out, "sft")[0] / "log.jsonl")[0]["num_tokens"] == sum(lengths)


def test_no_correct_response_trains_nothing(smoke, out):
    with pytest.raises(RunError, match="no correct response among 8"):
        run_here(*smoke, "traces=null", "generate.max_tokens=4")
    assert not list(out.glob("sft-*"))


def test_an_adapter_that_does_nothing_or_fits_another_model_is_refused(smoke):
    adapter = run_here(*smoke, "method=random")["adapter"]
    with pytest.raises(RunError, match="does not fit"):
        load_adapter(tiny_model(num_hidden_layers=1), adapter)
    file = adapter / "adapter_model.safetensors"
    save_file({name: 0 * weight for name, weight in load_file(file).items()}, file)
    with pytest.raises(RunError, match="does not change"):
        load_adapter(tiny_model(), adapter)


def test_the_papers_recipe_runs_on_a_tiny_nemotron(out, tmp_path):
    model = save_tiny(tmp_path / "m", "nemotron_h", "nemotron_3_nano")
    file = write_rows(tmp_path / "t.jsonl", traces(4, "nemotron_3_nano"))
    small = ["data.test=sums", "data.test_size=2", "generate.max_tokens=8"]
    adapter = run_here("recipe=paper", f"model.name={model}", f"traces={file}", f"out={out}", *small)["adapter"]
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 32
    assert [row["method"] for row in results_of(out)] == ["base", "tts"]


def test_hostile_traces_are_scored_or_counted(smoke, out, tmp_path, caplog):
    responses = [
        "Wait, again. " * 60_000 + "So 5.",
        f"Take {'7' * 5000} first. So 5.",
        "$ { \\[ " * 3000 + "\nSo 5.",
        "",
        "First 2 + 3 = 5. So \\boxed{5}.",
    ]
    file = write_rows(tmp_path / "t.jsonl", [{"question": "q", "answer": 5, "response": text} for text in responses])
    run_here(
        *smoke,
        "recipe=score",
        f"traces={file}",
        f"model.name={save_tiny(tmp_path / 'm', max_position_embeddings=6000)}",
    )
    summary = summarize(Table(out, rows_of(out, "score")))
    assert summary["skipped"]["too_long"] == 2
    assert len(read_jsonl(out / "scores.jsonl")) == summary["scored"] == 5 - sum(summary["skipped"].values())
    assert "2 of 5 traces were skipped" in caplog.text


def test_a_tuned_models_scores_stand_beside_the_bases(smoke, out):
    adapter = run_here(*smoke)["adapter"]
    run_here(*smoke, "recipe=score", f"model.adapter={adapter}")
    first, second = (read_jsonl(folder / "rows.jsonl") for folder in stages(out, "score"))
    assert first[0]["answer_logp"] != second[0]["answer_logp"]
    write_report(out)
    assert f"tiny + {adapter.parent.name} on traces" in (out / "report.html").read_text()
