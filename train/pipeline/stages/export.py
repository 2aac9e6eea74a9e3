"""Save the model with its adapter merged in, as a folder that any tool loads."""

from pathlib import Path

from train.export.files import stop_on, use_ordinary_modes
from train.export.merge import merge
from train.pipeline.run import Run, Tuned
from train.runtime import launch
from train.store.files import Row
from train.store.stage import Stage, contents


def export(run: Run, tuned: Tuned) -> Stage:
    # In bfloat16 the sum would round much of a small update away.
    settings = run.settings.with_model(adapter=tuned.adapter, dtype="float32", quantize=None)

    def summarize(folder: Path) -> Row:
        launch.run_worker(merge, "one", folder, settings, {})
        return {}

    inputs: Row = {"version": 1, "sft": tuned.stage.name}
    if not tuned.stage.summary:  # the name of an adapter from elsewhere does not cover its base
        inputs["weights"] = run.model["weights"]
    stage = run.stage("export", inputs, summarize, contents(tuned.stage))
    # Format 1 saved the right weights with the base model's stop tokens, so it is mended and not merged again.
    if stage.content is None and not settings.dry_run and not (mended := stage.folder / ".mended").exists():
        stop_on(stage.folder / "model", run.policy.stop_ids)
        use_ordinary_modes(stage.folder / "model")
        mended.touch()
    return stage
