"""The settings that tell one arm, or one table, from the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from train.reporting.records import Record
from train.store.files import Row, digest

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# Only some methods have these settings. To lack any other, such as `objective`, is to have its default.
_OPTIONAL = {"data", "generate", "grpo", "model", "score", "sft"}
_OWN = {"method", "adapter"}  # these differ between any two methods


def variants(records: Sequence[Record]) -> list[str]:
    """What tells each record from the comparable ones: shared settings across methods, a method's own within it."""
    found = {}
    for table in grouped(records, lambda record: digest(record.conditions)).values():
        trained = [record.training for record in table if set(record.training) - {"adapter"}]
        shared = {
            key
            for key in differing(trained)
            if (root := key.partition(".")[0]) not in _OWN
            and (root not in _OPTIONAL or differing([{key: row[key]} for row in trained if key in row]))
        }
        own = {m: differing([r.training for r in same]) for m, same in grouped(table, lambda r: r.method).items()}
        options = {d: differing([r.decoding for r in same]) for d, same in grouped(table, lambda r: r.decoder).items()}
        for record in table:
            training = described(record.training, shared | own[record.method])
            found[id(record)] = ", ".join(filter(None, [training, described(record.decoding, options[record.decoder])]))
    return [found[id(record)] for record in records]


def differing(rows: Sequence[Row]) -> set[str]:
    """The keys on which any two rows disagree."""
    return {key for key in set().union(*rows) if any(row.get(key) != rows[0].get(key) for row in rows)}


def described(row: Row, keys: set[str]) -> str:
    """Those of `keys` that the row has, with their values."""
    return ", ".join(f"{key}={value}" for key, value in row.items() if key in keys)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
