"""What follows an adapter's evaluation: its card, the exports, and the push to the Hub."""

from pathlib import Path

from train.config.settings import Settings
from train.errors import RunError
from train.export import hub
from train.export.cards import write_card
from train.pipeline.plan import Later, Plan
from train.pipeline.run import Run
from train.pipeline.stages.export import export, scaled_adapter
from train.pipeline.stages.export_rows import export_rows
from train.store.files import Row, locked
from train.store.origin import Tuned

_LABELS = {"adapter": "adapter", "model": "merged model", "rows": "training rows"}


def check_shipping(settings: Settings, sweep: bool) -> None:
    """Refuse a bad push before any work, so that a night's training does not end in a refusal."""
    push = settings.push
    if (settings.export_rows or push.rows) and settings.task not in ("train", "prune", "shorten"):
        raise RunError("export_rows and push.rows are for a run that trains on rows; this one has none")
    merges = settings.evaluates and settings.model.adapter
    if (push.adapter or (push.model and not merges)) and not (settings.trains or settings.task == "shorten"):
        raise RunError("this run trains nothing to push; add push.* to the command that trained, which is reused")
    if push.adapter and push.adapter == push.model:
        raise RunError("push.adapter and push.model need a repository each; transformers would load only the adapter")
    if sweep and _pushed(settings):
        raise RunError("a sweep's jobs would overwrite each other's push; run the chosen arm alone, which is reused")
    for key in _pushed(settings):
        hub.check_repository(push, key)


def describe_pushes(settings: Settings) -> list[str]:
    """A line of a dry run for each upload."""
    how = "in private" if settings.push.private else "in public"
    return [f"push.{key}: would upload to {getattr(settings.push, key)}, {how}" for key in _pushed(settings)]


def add_shipping(run: Run, plan: Plan, tuned: Later[Tuned]) -> Later[Row]:
    """Add the exports. The result writes the cards, pushes, and gives the folders and addresses to tell the user."""
    settings, steps = run.settings, dict[str, Later[Path]]()
    if settings.export or settings.push.model:
        steps["model"] = plan.add(
            "export", "merge the adapter into the model", lambda: export(run, tuned()).folder / "model"
        )
    if settings.export_rows or settings.push.rows:
        steps["rows"] = plan.add(
            "rows", "export the training rows", lambda: export_rows(run, tuned().origin).folder / "dataset"
        )

    def ship() -> Row:
        folders, adapter = {key: step() for key, step in steps.items()}, tuned().adapter
        if settings.model.adapter_scale != 1:
            adapter = scaled_adapter(run, tuned()).folder / "adapter"
        if adapter.resolve().is_relative_to(settings.out.resolve()):  # a card is not written into a user's folder
            folders["adapter"] = adapter
        with locked(settings.out, "cards"):  # jobs of a sweep may share an adapter
            for key in folders.keys() - {"rows"}:
                write_card(run, tuned(), folders[key], merged=key == "model")
        return pushed_paths(settings, folders)

    return ship


def pushed_paths(settings: Settings, folders: dict[str, Path]) -> Row:
    """Upload those of the folders that `push` names, and return all folders and addresses by their labels."""
    told: Row = {_LABELS[key]: folder for key, folder in folders.items()}
    for key in (key for key in _pushed(settings) if key in folders):
        told[f"{_LABELS[key]} on the Hub"] = hub.push(settings.push, key, folders[key])
    return told


def _pushed(settings: Settings) -> list[str]:
    return [key for key in _LABELS if getattr(settings.push, key)]
