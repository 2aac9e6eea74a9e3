import pytest

from tts.pruning.core import possible_cuts


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        (["CO2 是气体。", "所以选C。"], "C"),
        (["ABC를 보자.", "정답은 C입니다."], "C"),
        (["不是上海。", "首都是北京。"], "北京"),
        (["৬টি কলম আছে।", "তাই উত্তর ২৪।"], "24"),
        (["It is Café.", "It is Caf."], "Caf"),
    ],
)
def test_the_cut_finds_an_answer_in_any_script(steps, answer):
    assert possible_cuts("?", steps, answer) == [2]
