"""How an adapter was made. It is kept beside the weights, so that it goes wherever they are copied."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from train.store.files import Row, read_json, write_json

ORIGIN = "ttsprune.json"


@dataclass(frozen=True)
class Origin:
    """An adapter's place in the results, and what it was trained on. It holds no path and no question's text."""

    method: str
    rate: float = 0.0
    training: Row = field(default_factory=dict)  # every setting that shaped it, except method, rate and seed
    seed: int | None = None
    model: Row = field(default_factory=dict)  # the identity of its base, with the prompt
    data: str | None = None  # in words, for its card
    dataset: str | None = None  # the folder of its training rows
    rows: Row = field(default_factory=dict)  # that folder's summary
    steps: int | None = None
    seen: list[str] = field(default_factory=list)  # from `overlap.seen_keys`


@dataclass(frozen=True)
class Tuned:
    """An adapter to evaluate or ship."""

    adapter: Path
    origin: Origin


def read_origin(folder: Path) -> Origin | None:
    """None for weights that ttsprune did not train."""
    return Origin(**read_json(folder / ORIGIN)) if (folder / ORIGIN).exists() else None


def write_origin(folder: Path, origin: Origin) -> None:
    """Store it in an adapter's or a merged model's folder."""
    write_json(folder / ORIGIN, asdict(origin), indent=None)
