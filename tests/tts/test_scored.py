from xml.etree import ElementTree

from tests.scored import scored_trace

HOSTILE = "<script>alert(1)</script> & $x<y$"


def test_a_trace_prints_as_a_line_for_each_step():
    scored = scored_trace({"Okay.\n\n": 0, "So 24 - 5\n= 19. ": 0.5, "\x1b[2Jπ": 0.25})
    assert str(scored).splitlines() == [
        "How many?",
        "Answer: 19 (probability 0.010 before the reasoning, 0.905 after it). Decorative steps: 1 of 3.",
        "  TTS   Step (- decorative)",
        "0.000 - Okay.",
        "0.500   So 24 - 5 = 19.",
        "0.250   \\x1b[2Jπ",
    ]


def test_in_a_notebook_question_answer_and_steps_stay_text():
    page = ElementTree.fromstring(scored_trace({HOSTILE: 0.5}, question=HOSTILE, answer=HOSTILE)._repr_html_())
    assert not page.findall(".//script")
    assert [cell.text for cell in page.iter("td")] == ["0.500", HOSTILE]
    assert "".join(page.itertext()).count(HOSTILE) == 3


def test_a_trace_without_steps_can_be_shown():
    assert "0 of 0" in str(scored_trace({})) and "0 of 0" in scored_trace({})._repr_html_()
