"""Each arm's short name, and the settings that tell one arm, or one table, from the others."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from train.reporting.records import Record
from train.store.files import Row, digest

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# Only some methods have these settings. To lack any other, such as `objective`, is to have its default.
_OPTIONAL = {"data", "generate", "grpo", "model", "score", "sft"}
_OWN = {"method", "adapter"}  # these differ between any two methods
_UNREADABLE = re.compile(r"[0-9a-f]{12}|.{25}|\n")  # a hash, or too long for a name


@dataclass
class Name:
    """What an arm is called, such as `tts 0.5 + budget (tokens=320)`."""

    stem: str  # the user's name, or the method
    rate: float
    decode: str
    details: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self._with(f"{self.rate:g}" if self.rate else "")

    @property
    def series(self) -> str:
        """The name without the rate, which the arms on one line of a plot share."""
        return self._with("")

    def _with(self, rate: str) -> str:
        decode, details = f"+ {self.decode}" * (self.decode != "plain"), ", ".join(self.details)
        return " ".join(filter(None, [self.stem, rate, decode, details and f"({details})"]))


def names_of(records: Sequence[Record]) -> list[str]:
    """Each record's arm, by a short name that no other arm among `records` has. Pass all the records of a folder."""
    names = arm_names(records)
    return [str(names[record.key]) for record in records]


def arm_names(records: Sequence[Record]) -> dict[str, Name]:
    """The name of each record's arm, by the record's key."""
    arms = [(_plain_name(arm), arm) for arm in _arms(records)]
    for same in grouped(arms, lambda pair: pair[0].series).values():
        _tell_apart([(name, _settings(arm)) for name, arm in same])
    for same in grouped(arms, lambda pair: str(pair[0])).values():
        for number, (name, _) in enumerate(same, start=1):
            name.details += [f"variant {number}"] * (len(same) > 1)
    return {record.key: name for name, arm in arms for record in arm}


def variants(records: Sequence[Record]) -> list[str]:
    """What tells each record from the comparable ones: shared settings across methods, a method's own within it."""
    found = {}
    for table in grouped(records, lambda record: digest(record.conditions)).values():
        shared = shared_differences(table)
        own = {m: differing([r.training for r in same]) for m, same in grouped(table, lambda r: r.method).items()}
        options = {d: differing([r.decoding for r in same]) for d, same in grouped(table, lambda r: r.decoder).items()}
        for record in table:
            training = described(record.training, shared | own[record.method])
            found[id(record)] = ", ".join(filter(None, [training, described(record.decoding, options[record.decoder])]))
    return [found[id(record)] for record in records]


def shared_differences(records: Sequence[Record]) -> set[str]:
    """The training settings that any method may have, and on which these records disagree."""
    trained = [record.training for record in records if set(record.training) - {"adapter"}]
    return {
        key
        for key in differing(trained)
        if (root := key.partition(".")[0]) not in _OWN
        and (root not in _OPTIONAL or differing([{key: row[key]} for row in trained if key in row]))
    }


def differing(rows: Sequence[Row]) -> set[str]:
    """The keys on which any two rows disagree."""
    return {key for key in set().union(*rows) if any(row.get(key) != rows[0].get(key) for row in rows)}


def described(row: Row, keys: set[str]) -> str:
    """Those of `keys` that the row has, with their values."""
    return ", ".join(f"{key}={value}" for key, value in row.items() if key in keys)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share a key, with the groups in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _arms(records: Sequence[Record]) -> list[list[Record]]:
    """An arm is one adapter, however its rows arrived, with the adapters of other seeds that were trained alike."""
    arms = []
    for alike in grouped(records, lambda r: digest([r.method, r.rate, r.decoder, r.decoding])).values():
        merged: list[tuple[set[Hashable], list[Record]]] = []
        adapters: dict[tuple[str, int], list[str | None]] = defaultdict(list)
        for record in alike:
            # Two adapters of one seed and training, such as at two scales, are two arms.
            twins = adapters[training := digest(record.training), record.seed]
            twins += [record.adapter_id] * (record.adapter_id not in twins)
            marks: set[Hashable] = {(training, twins.index(record.adapter_id)), record.adapter_id or training}
            joined = [arm for arm in merged if arm[0] & marks]
            members = [*(member for _, others in joined for member in others), record]
            merged = [arm for arm in merged if not arm[0] & marks]
            merged.append((marks.union(*(others for others, _ in joined)), members))
        arms += [members for _, members in merged]
    return arms


def _plain_name(arm: list[Record]) -> Name:
    record = max(arm, key=lambda record: (bool(record.name), record.saved))
    if record.name and record.method != "base":
        return Name(record.name, 0, "plain")
    objective, rounds = record.training.get("objective", "sft"), record.training.get("rounds", 1)
    details = [objective] * (objective not in ("sft", record.method)) + [f"rounds={rounds}"] * (rounds != 1)
    return Name(record.method, record.rate, "plain" if record.decode == record.method else record.decode, details)


def _settings(arm: list[Record]) -> Row:
    """The settings that all of an arm's records share, and that are short enough for a name."""
    rows = [{"method": r.method, "rate": r.rate, "decode": r.decode} | r.decoding | r.training for r in arm]
    unsure = differing(rows)
    return {key: value for key, value in rows[0].items() if key not in unsure and not _UNREADABLE.search(str(value))}


def _tell_apart(arms: list[tuple[Name, Row]]) -> None:
    """Add to the names the setting that splits the arms best, and go on with those that it leaves together."""
    keys = differing([settings for _, settings in arms]) - ({"rate"} if any(name.rate for name, _ in arms) else set())

    def split_by(key: str) -> list[list[tuple[Name, Row]]]:
        return list(grouped(arms, lambda arm: str(arm[1].get(key))).values())

    if keys:
        key = min(keys, key=lambda key: (-len(split_by(key)), not key.startswith("method"), len(key), key))
        for name, settings in arms:
            name.details += [f"{key.rpartition('.')[2]}={settings.get(key)}"] * (settings.get(key) is not None)
        for together in split_by(key):
            _tell_apart(together)
