"""Save what was evaluated as a folder that any tool loads: the merged model, or the adapter at its scale."""

import shutil
from pathlib import Path

from train.export.merge import merge
from train.models.adapters import Adapter
from train.pipeline.run import Run
from train.runtime import launch
from train.store.files import Row
from train.store.origin import ORIGIN, Tuned
from train.store.stage import Stage

VERSION = 2


def export(run: Run, tuned: Tuned) -> Stage:
    """The model with the adapter merged in, as `model/`."""
    run = run.with_adapter(tuned.adapter, run.settings.model.adapter_scale)

    def summarize(folder: Path) -> Row:
        launch.run_worker(merge, "one", folder, run.settings, {})
        for file in tuned.adapter.glob(ORIGIN):
            shutil.copy(file, folder / "model")
        return {}

    return run.stage("export", {"version": VERSION, "model": run.model}, summarize)


def scaled_adapter(run: Run, tuned: Tuned) -> Stage:
    """A copy of the adapter with `model.adapter_scale` built in, as `adapter/`."""
    scale = run.settings.model.adapter_scale

    def summarize(folder: Path) -> Row:
        Adapter(tuned.adapter, scale).copy_to(folder / "adapter")
        (folder / "adapter" / "README.md").unlink(missing_ok=True)  # it tells of the other scale
        return {}

    return run.stage(
        "scaled", {"version": 1, "adapter": run.with_adapter(tuned.adapter, scale).model["adapter"]}, summarize
    )
