"""A full disk or a lack of memory, in each stage."""

import errno
import itertools
import shutil

import pytest
import torch

from tests.runs import assert_same_adapter, results_of, rows_of, run_here, stages
from train.pipeline.stages import score
from train.runtime import shards
from train.runtime.worker import explain
from train.store import files as store
from train.store import table

FULL = OSError(errno.ENOSPC, "No space left on device")


def test_a_disk_that_fills_again_and_again_gives_the_result_of_an_unbroken_run(smoke, out, tmp_path, monkeypatch):
    smoke = [*smoke, "model.sampling.temperature=1"]
    run_here(*smoke, f"out={tmp_path / 'unbroken'}")
    line, failed_in = store.json_line, set()
    for allowance in itertools.cycle([1, 3, 9, 20]):
        written = itertools.count()

        def fill_up(row, written=written, allowance=allowance):
            if next(written) >= allowance:
                raise FULL
            return line(row)

        for module in (store, table):
            monkeypatch.setattr(module, "json_line", fill_up)
        try:
            run_here(*smoke)
            break
        except OSError:
            failed_in |= {f.name.partition("-")[0] for f in out.glob("*-*") if not (f / "manifest.json").exists()}
    assert {"grade", "score", "dataset", "sft", "evaluate"} <= failed_in
    assert results_of(out) == results_of(tmp_path / "unbroken")
    assert_same_adapter(*stages(out, "sft"), *stages(tmp_path / "unbroken", "sft"))


def test_only_rows_after_a_torn_line_are_redone(smoke, out, monkeypatch):
    run_here(*smoke, "recipe=score")
    [folder], expected = stages(out, "score"), rows_of(out, "score")
    lines = (folder / "rows.jsonl").read_bytes().splitlines(keepends=True)
    shutil.rmtree(folder)
    (folder / "parts").mkdir(parents=True)
    (folder / "parts" / "rows-old.jsonl").write_bytes(b"".join(lines[:5]) + lines[5][:40])
    redone, own_items = [], shards.own_items
    monkeypatch.setattr(
        "train.pipeline.stages.score.own_items", lambda job: redone.extend(own_items(job)) or own_items(job)
    )
    run_here(*smoke, "recipe=score")
    assert {item["question"] for item in redone} == {row["question"] for row in expected[5:]}
    assert [row["answer_logp"] for row in rows_of(out, "score")] == pytest.approx(
        [row["answer_logp"] for row in expected], abs=1e-4
    )


def test_a_lack_of_memory_names_the_setting_and_a_full_disk_needs_no_traceback():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**60, dtype=torch.uint8)
    assert "score.pass_tokens" in explain(failure.value, score)
    assert "No space left" in explain(FULL, score)
