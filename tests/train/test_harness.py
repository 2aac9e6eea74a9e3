"""lm-evaluation-harness evaluates an adapter of ours, by the manual's command."""

import re
import shlex
import subprocess
import sys

import pytest
import torch
from peft import PeftModel

from tests.conftest import ROOT, read_jsonl
from tests.runs import run_here, write_rows
from tests.tiny import tiny_model, tiny_tokenizer

TASK = """
task: mine
dataset_path: json
dataset_kwargs: {data_files: {test: rows.jsonl}}
test_split: test
output_type: loglikelihood
doc_to_text: context
doc_to_target: target
metric_list: [{metric: perplexity}]
"""


def test_the_harness_reads_the_tuned_models_log_probability(smoke, tiny_folder, tmp_path):
    adapter = run_here(*smoke, "method=random", "sft.learning_rate=0.05")["adapter"]
    row = {"context": "She buys 3 more, so", "target": " she has 14 books."}
    write_rows(tmp_path / "rows.jsonl", [row])
    (tmp_path / "mine.yaml").write_text(TASK)
    [line] = re.findall(r"^lm_eval .*", (ROOT / "docs" / "extending.md").read_text(), re.MULTILINE)
    line = line.replace("hellaswag", "mine").replace("ADAPTER", str(adapter)).replace("MODEL", str(tiny_folder))
    own = ["--include_path", ".", "--device", "cpu", "--log_samples", "--output_path", "harness"]
    subprocess.run([sys.executable, "-m", *shlex.split(line), *own], cwd=tmp_path, check=True)
    [sample] = read_jsonl(next(tmp_path.glob("harness/*/samples_*")))

    context, whole = tiny_tokenizer()([row["context"], row["context"] + row["target"]]).input_ids
    ids = torch.tensor([whole])
    labels = ids.masked_fill(torch.arange(len(whole)) < len(context), -100)
    base, tuned = (
        -model(ids, labels=labels).loss.item() * (len(whole) - len(context))
        for model in (tiny_model(), PeftModel.from_pretrained(tiny_model(), adapter))
    )
    assert float(sample["filtered_resps"][0][0]) == pytest.approx(tuned, abs=1e-3) != base
