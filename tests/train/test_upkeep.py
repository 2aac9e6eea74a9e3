"""Matching a rate, and looking after a folder."""

import pytest

from tests.runs import results_of, run_here, stages
from train.errors import RunError


def test_match_solves_for_the_rate_whose_rows_are_as_long(finished, out):
    with pytest.raises(RunError, match=r"which has: 'tts 0\.5'"):
        run_here(*finished, "method=random", "match=absent")
    run_here(*finished, "method=random", "rate_unit=tokens", "match=tts")
    _, control, ours = results_of(out)
    assert float(control["achieved_rate"]) == pytest.approx(float(ours["achieved_rate"]), abs=0.02)
    assert control["rate"] != "0.5" and len(stages(out, "sft")) == 2


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("method=random rate=0.01", "removed nothing"),
        ("method=tts_core", "never settled"),
        ("method=shortest method.search.zero_shot=1", "no shorter correct sample"),
    ],
)
def test_a_run_that_pruned_nothing_stops_and_says_why(job, cause, smoke, out):
    with pytest.raises(RunError, match=f"the reasoning in none of the 8 responses: .*{cause}"):
        run_here(*smoke, *job.split())
    assert not list(out.glob("sft-*"))


def test_status_names_each_stage_its_state_and_its_arms(finished, out, capsys):
    (out / "sft-0123456789ab" / "checkpoints").mkdir(parents=True)
    run_here("task=status", f"out={out}")
    lines = {line.split()[0]: " ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert {folder.name for folder in stages(out, "*")} < lines.keys()
    assert "8 scored traces" in (score := lines[stages(out, "score")[0].name]) and score.endswith("finished tts 0.5")
    assert "interrupted" in lines["sft-0123456789ab"]


def test_clean_lists_first_and_keeps_all_that_a_result_or_an_interrupted_run_needs(finished, out, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_DATA_DIR")
    run_here(*finished, "wandb.mode=offline", "wandb.upload=adapter")
    spare = [stages(out, "sft")[0] / "checkpoints", out / "replaced" / "sft-old"]
    for folder in (*spare, out / "sft-0123456789ab" / "checkpoints"):
        folder.mkdir(parents=True)
        (folder / "state").write_text("1")
    before = set(out.rglob("*"))
    run_here("task=clean", f"out={out}", "dry_run=true")
    listed = capsys.readouterr().out
    assert all(str(folder) in listed and folder.exists() for folder in spare)
    run_here("task=clean", f"out={out}")
    assert {path for path in before if not path.exists()} == {*spare, *(folder / "state" for folder in spare)}
