import random

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from train.config.overrides import quote_overrides

PARSER = OverridesParser.create()
NAMES = [
    *("my traces.jsonl", "lr=0.1/step=20.jsonl", "données.csv", "数学.json", "traces (1).csv", "l'été.csv"),
    *("~/a.csv", "R&D #2.csv", "part-[0-3].jsonl", "[old] a.csv", "C:\\Zoë\\a.csv", "a (1, 2).csv", "'tis.csv"),
]


def parsed(argument):
    return PARSER.parse_overrides(quote_overrides([argument]))[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_file_name_arrives_whole_alone_in_a_list_and_in_a_sweep(name):
    assert parsed(f"traces={name}").value() == name
    assert parsed(f"+data.test=[{name}, gsm8k]").value() == [name, "gsm8k"]
    assert parsed(f"x={{file: {name}}}").value() == {"file": name}
    for sweep in (f"traces=b.csv,{name}", f"traces=choice(b.csv,{name})"):
        assert [getattr(value, "text", value) for value in parsed(sweep).value().list] == ["b.csv", name]


@pytest.mark.parametrize(
    "argument",
    [
        *("-m", "--cfg", "job", "--config-dir=é", "~data.test", "traces=", "rate=0.3,0.5", "seed=range(0,3,step=1)"),
        *("data.test=[a,[b,c],null]", "x={a:1,b:[2,3]}", "out=${oc.env:HOME,x}/runs", "method=glob(*,exclude=tts)"),
        *("traces='a=é,b.csv'", 'x="it\'s",b', "traces=a\\=b\\,c", "hydra/launcher=joblib", "x=sort(3,1,reverse=true)"),
    ],
)
def test_what_hydra_accepts_is_left_alone(argument):
    assert quote_overrides([argument]) == [argument]


def test_no_random_override_that_hydra_accepts_changes_its_meaning():
    rng, accepted = random.Random(0), 0
    pieces = [*"ab1,,[]{}:=' \"\\é", "[a,b]", "'é,'", "${a}", "choice(", ")", "{a:1}"]
    for _ in range(1500):
        argument = "key=" + "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        quote_overrides([argument])  # never raises
        try:
            [before] = PARSER.parse_overrides([argument])
        except HydraException:
            continue
        accepted += 1
        assert parsed(argument).value() == before.value(), argument
    assert accepted > 100
