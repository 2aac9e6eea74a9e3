import re
import threading
from itertools import pairwise

import pytest
import torch
from datasets import Dataset, load_dataset, load_from_disk
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from tests.runs import results_of, rows_of, run_here, settings_for, stages, traces, write_rows
from tests.tiny import QUESTION, TEMPLATES, native_response, tiny_model, tiny_tokenizer
from tests.train.mock_hub import TOKEN, MockHub
from train.errors import RunError
from train.methods import Rewrite
from train.pipeline.stages.dataset import training_row
from train.pipeline.stages.export_rows import conversations
from train.pipeline.tasks import run_job
from tts import ChatFormat


@pytest.fixture
def quick(smoke):
    return [*smoke, "method=random", "sft.steps=1", "sft.batch_size=2", "evaluate.max_tokens=2"]


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    server = MockHub()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    for name, value in {"ENDPOINT": server.url, "HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    yield server
    server.shutdown()
    server.server_close()


def parsed(folder):
    """A card's code blocks, its table's rows, and the kinds of all its inline pieces."""
    tokens = MarkdownIt().enable("table").parse(ModelCard.load(folder / "README.md").text)
    blocks, rows = {token.info: token.content for token in tokens if token.type == "fence"}, []
    for token, following in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        if token.type == "td_open":
            rows[-1].append("".join(piece.content for piece in following.children))
    return blocks, rows[1:], {piece.type for token in tokens for piece in token.children or []}


def stops_after_its_end_token(folder):
    model, end = AutoModelForCausalLM.from_pretrained(folder), tiny_tokenizer().convert_tokens_to_ids("<|im_end|>")
    return model.generate(torch.tensor([[20]]), max_new_tokens=4, sequence_bias=[[[end], 1e4]]).tolist() == [[20, end]]


def test_cards_hold_the_prompt_and_results_and_keep_text_as_text(quick, out, tmp_path, hub):
    system = "Be brief.\n```\n<script>x</script>\n<!-- results: to here -->"
    test = write_rows(tmp_path / "a|<b>*c*.jsonl", traces(12)[8:])
    options = [f"model.system='{system}'", f"data.test='{test}'"]
    paths = run_here(*quick, *options, "export=true")
    tokenizer, row = AutoTokenizer.from_pretrained(paths["merged model"]), rows_of(out, "dataset")[0]
    trained = tokenizer.decode(row["input_ids"][: row["prompt_tokens"]]).replace(row["question"], "QUESTION")
    figures = [
        ["a|<b>*c*", r["n"], f"{float(r['accuracy']):.1%}", f"{float(r['tokens']):.0f}"] for r in results_of(out)
    ]
    for folder in (paths["adapter"], paths["merged model"]):
        blocks, rows, kinds = parsed(folder)
        assert blocks["text"] == trained + "\n"
        assert [[row[0], row[1], row[3].split()[0], row[4]] for row in rows] == figures
        assert kinds <= {"text", "softbreak", "em_open", "em_close"}
        assert "8 responses from traces.jsonl" in (card := (folder / "README.md").read_text())
        assert str(tmp_path.parent) not in card
        assert {file.stat().st_mode for file in folder.iterdir()} == {test.stat().st_mode}
    scope = {"tokenizer": tokenizer, "model": AutoModelForCausalLM.from_pretrained(paths["merged model"])}
    exec(blocks["python"], scope)
    assert tokenizer.decode(scope["inputs"]["input_ids"][0]) == trained

    file = paths["adapter"] / "README.md"
    file.write_text(file.read_text() + "\nMy note.\n")
    run_here(*quick, "task=evaluate", f"model.adapter={paths['adapter']}", "model.system=Other")
    blocks, rows, _ = parsed(paths["adapter"])
    assert sorted((row[0], "model.system=Other" in row[7]) for row in rows)[1:3] == [
        ("a|<b>*c*", False),
        ("sums", True),
    ]
    assert blocks["text"] == trained + "\n"
    assert file.read_text().endswith("\nMy note.\n")
    assert hub.requests == []


def test_a_merged_model_stops_on_the_trained_end_token(quick, tiny_folder):
    assert not stops_after_its_end_token(tiny_folder)
    assert stops_after_its_end_token(run_here(*quick, "export=true")["merged model"])


def test_the_line_that_serves_an_adapter_has_room_for_its_largest_rank(quick):
    adapter = run_here(*quick, "sft.lora.rank=4", "+sft.lora.rank_pattern={q_proj: 24}")["adapter"]
    assert "--max-lora-rank 32 --lora-modules short=ADAPTER" in parsed(adapter)[0]["bash"]


def test_a_card_names_no_folder_of_a_pattern(quick, tmp_path):
    (tmp_path / "private").mkdir()
    write_rows(tmp_path / "private" / "part1.jsonl", traces())
    adapter = run_here(*quick, "traces='private/part*.jsonl'")["adapter"]
    assert not any(b"private" in (adapter / name).read_bytes() for name in ("README.md", "ttsprune.json"))


def test_pruned_rows_keep_their_columns_and_train_another_model_in_its_own_format(quick, out, tmp_path, thinker):
    rows = [row | {"source": f"book {index}"} for index, row in enumerate(traces(template="gpt_oss"))]
    teacher = [f"traces={write_rows(tmp_path / 't.jsonl', rows)}", "sft.examples=2"]
    folder = run_here(*quick, *teacher, "task=prune")["training rows"]
    pruned = load_from_disk(folder)["train"]
    assert [(row["gold"], row["source"]) for row in pruned] == [(str(row["answer"]), row["source"]) for row in rows]
    assert not stages(out, "sft") and not stages(out, "evaluate")
    student = tmp_path / "student"
    run_here(*quick, f"traces={folder}", f"model.name={thinker}", "method=unpruned", f"out={student}")
    for row, taught in zip(rows_of(student, "dataset"), pruned, strict=True):
        text = tiny_tokenizer("qwen3").decode(row["input_ids"][row["prompt_tokens"] :])
        assert row["question"] == taught["question"] and row["original"] == taught["response"] != taught["original"]
        assert text.startswith("<think>") and "<|channel|>" not in text


def tokenized_by_trl(rows, tokenizer, tmp_path):
    config = SFTConfig(str(tmp_path / "trl"), use_cpu=True, bf16=False, max_length=None, report_to="none")
    return SFTTrainer(tiny_model(), config, train_dataset=rows, processing_class=tokenizer).train_dataset["input_ids"]


def test_trl_reads_the_exported_rows_as_they_were_trained(quick, out, tmp_path):
    folder = run_here(*quick, "export_rows=true", "model.system=Be_kind")["training rows"]
    rows = load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
    assert rows.to_list() == load_from_disk(folder)["train"].to_list()
    for ids, row in zip(tokenized_by_trl(rows, tiny_tokenizer(), tmp_path), rows_of(out, "dataset"), strict=True):
        assert ids[:-1] == row["input_ids"]  # the template adds a newline after the end token


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_conversation_renders_as_trained_or_is_counted_as_altered(template, tmp_path):
    chat = ChatFormat(tiny_tokenizer(template), "Be kind.", "Box it.", {"reasoning_effort": "low"})
    response = native_response(template)
    row = training_row(chat, QUESTION, response, Rewrite(response, "<|eot_id|>0.5<|eot_id|>"))
    [exported], altered = conversations(chat, [row])
    assert exported["prompt"][-1]["content"] == f"{QUESTION}\nBox it.<|eot_id|>0.5<|eot_id|>"
    assert exported["prompt_text"] + exported["completion_text"] == chat.decode(row.input_ids)
    [ids] = tokenized_by_trl(Dataset.from_list([exported]), chat.tokenizer, tmp_path)
    theirs, ours = (re.sub(r"\d{4}-\d\d-\d\d", "DATE", chat.decode(each)) for each in (ids, row.input_ids))
    assert theirs.startswith(ours) == (not altered)
    assert altered == (template == "deepseek_r1_distill")


def test_a_push_is_private_whole_and_repeatable(quick, hub):
    targets = ["push.adapter=lab/short", "push.model=lab/merged", "push.rows=lab/short"]
    assert "push.model: would upload to lab/merged, in private" in run_here(*quick, *targets, "dry_run=true")["plan"]
    assert hub.repositories == {}
    paths = run_here(*quick, *targets)
    folders = {
        "models/lab/short": "adapter",
        "models/lab/merged": "merged model",
        "datasets/lab/short": "training rows",
    }
    for key, name in folders.items():
        files = {str(f.relative_to(paths[name])): f.read_bytes() for f in paths[name].rglob("*") if f.is_file()}
        assert hub.repositories[key] == {"private": True, "files": files}
        assert "README.md" in files
    assert paths["adapter on the Hub"] == f"{hub.url}/lab/short"
    assert run_here(*quick, *targets) == paths
    run_here(*quick, "push.adapter=lab/open", "push.private=false")
    assert not hub.repositories["models/lab/open"]["private"]
    with pytest.raises(RunError, match=r"holds adapter_model\.safetensors"):
        run_here(*quick, "push.model=lab/short")


def test_a_push_that_cannot_work_is_refused_before_any_work(quick, out, hub, monkeypatch):
    hub.repositories["models/lab/open"] = {"private": False, "files": {}}
    for overrides, cause in [
        (["push.adapter=lab/open"], "exists and is public"),
        (["push.adapter=short"], "push.adapter='short'"),
        (["push.adapter=lab/a", "push.model=lab/a"], "a repository each"),
        (["push.adapter=lab/a", "task=score"], "trains nothing"),
        (["export_rows=true", "task=grpo"], "has none"),
    ]:
        with pytest.raises(RunError, match=cause):
            run_here(*quick, *overrides)
    with pytest.raises(RunError, match="overwrite each other"):
        run_job(settings_for(*quick, "push.adapter=lab/a"), sweep=True)
    monkeypatch.setenv("HF_TOKEN", "another-made-up-token")
    with pytest.raises(RunError, match="needs a token"):
        run_here(*quick, "push.adapter=lab/a")
    assert stages(out, "*") == []
    assert hub.repositories == {"models/lab/open": {"private": False, "files": {}}}
