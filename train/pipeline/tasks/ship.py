"""What follows an adapter's evaluation: its card, the exports, and the push to the Hub."""

from train.config.settings import Settings
from train.errors import RunError
from train.export import hub
from train.export.cards import write_card
from train.pipeline.run import Run, Tuned
from train.pipeline.stages.export import export
from train.pipeline.stages.export_rows import export_rows
from train.store.files import Row, locked

_LABELS = {"adapter": "adapter", "model": "merged model", "rows": "training rows"}


def check_shipping(settings: Settings, sweep: bool) -> None:
    """Before any work, so that a night's training does not end in a refusal."""
    push = settings.push
    if (settings.export_rows or push.rows) and settings.task != "train":
        raise RunError("export_rows and push.rows are for a run that trains on rows; this one has none")
    if (push.adapter or (push.model and not (settings.evaluates and settings.model.adapter))) and not settings.trains:
        raise RunError("this run trains nothing to push; add push.* to the command that trained, which is reused")
    if push.adapter and push.adapter == push.model:
        raise RunError("push.adapter and push.model need a repository each; transformers would load only the adapter")
    if sweep and pushed(settings):
        raise RunError("a sweep's jobs would overwrite each other's push; run the chosen arm alone, which is reused")
    for key in pushed(settings):
        hub.check_repository(push, key)


def pushed(settings: Settings) -> list[str]:
    """The `push` settings that name a repository."""
    return [key for key in _LABELS if getattr(settings.push, key)]


def ship(run: Run, tuned: Tuned) -> Row:
    """Returns the folders and addresses to tell the user about."""
    settings, folders = run.settings, {}
    if settings.export or settings.push.model:
        folders["model"] = export(run, tuned).folder / "model"
    if settings.export_rows or settings.push.rows:
        folders["rows"] = export_rows(run, tuned).folder / "dataset"
    if settings.dry_run:
        return {}
    is_own = tuned.stage.summary and tuned.stage.folder.resolve().parent == settings.out.resolve()
    with locked(settings.out, "cards"):  # jobs of a sweep may share an adapter
        if is_own:
            write_card(run, tuned, tuned.adapter)
        if "model" in folders:
            write_card(run, tuned, folders["model"])
    told: Row = {_LABELS[key]: folder for key, folder in folders.items()}
    for key in pushed(settings):
        told[f"{_LABELS[key]} on the Hub"] = hub.push(settings.push, key, folders.get(key, tuned.adapter))
    return told
