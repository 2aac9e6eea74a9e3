import random
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from tests.conftest import ROOT, read_jsonl
from tts import is_correct
from tts.grading.grade import Verdict, gold_answer, judge
from tts.text.numbers import number_value

ANALYSIS = "<|channel|>analysis<|message|>I get 4."


CASES = [case for name in ("grading", "grading_more") for case in read_jsonl(ROOT / f"tests/cases/{name}.jsonl")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["response"][:30])
def test_cases(case):
    assert is_correct(case["response"], case["gold"]) == case["correct"]


@pytest.mark.parametrize(
    ("response", "gold", "correct"),
    [
        ("The answer is 19 books after 5 days.", "19", True),
        ("The answer is 24 - 5 = 19.", "19", True),
        ("The answer is $\\frac{1}{2}$.", "0.5", True),
        ("Answer: (C) the market", "C", True),
        ("It drops to -4.", "-4", True),
        ("Pages 3-4", "4", True),
        ("She has 32 songs on her mp3 player.", "32", True),
        ("She has 32 songs on her mp3 player.", "3", False),
        ("The answer is that the CO2 weighs 44 grams.", "44", True),
        ("She buys 5 pens. They cost Rs50.", "50", True),
        ("So 22/7\\approx3", "3", True),
        ("She pays $1,250.50.", 1250.5, True),
        ("\\boxed{18} and then \\boxed{1", "18", False),
        ("\\boxed{2 million}", "2", False),
        ("\\boxed{2 pi}", "2", False),
        ("\\boxed{5\\text{ cm}^2}", "5", True),
        ("\\boxed{10,\\!000}", "10000", True),
        ("\\boxed{1000000000000000001}", "1000000000000000000", False),
        ("\\boxed{x = 5}", "5", True),
        ("\\boxed{\\text{stop}}", "\\text{pots}", False),
        ("\\boxed{3, 18}", "18", False),
        ("\\boxed{(-7, 16, 5)}", "\\begin{pmatrix} -7 \\\\ 16 \\\\ 5 \\end{pmatrix}", True),
        ("\\boxed{(16, -7, 5)}", "\\begin{pmatrix} -7 \\\\ 16 \\\\ 5 \\end{pmatrix}", False),
        ("\\boxed{\\langle 0.5, 2 \\rangle}", "\\begin{bmatrix} 1/2 \\\\ 2 \\\\ \\end{bmatrix}", True),
        ("\\boxed{\\begin{pmatrix} 1 & 2 \\end{pmatrix}}", "(1, 2)", True),
        ("\\boxed{(1, 2, 3, 4)}", "\\begin{pmatrix} 1 & 2 \\\\ 3 & 4 \\end{pmatrix}", False),
        ("\\boxed{72}", "48 + 24 = 72\n#### 72", True),
        ("\\boxed{" + "7" * 5000 + "}", "7" * 5000, True),
        ("\\boxed{" + "7" * 5000 + "}", "7", False),
        ("\\boxed{" * 5000, "7", False),
        ("It is 4.\n</think>\n\nI cannot say.", "4", False),
        (ANALYSIS, "4", False),
        (ANALYSIS + "<|end|><|start|>assistant<|channel|>final<|message|>\\boxed{5}", "5", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_kinds_of_answer(response, gold, correct):
    assert is_correct(response, gold) == correct


@pytest.mark.slow
def test_a_hopeless_answer_is_a_counted_timeout_and_grading_goes_on_in_any_thread():
    cases = [("\\boxed{9^{9^{9^9}}}", "1"), ("\\boxed{\\sqrt{12}}", "2\\sqrt{3}")]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda case: judge(*case).verdict, cases)) == [Verdict.TIMEOUT, Verdict.CORRECT]


@pytest.mark.slow
def test_each_math500_solution_gives_its_own_answer(public_data):
    rows = read_jsonl(public_data / "math500.jsonl")
    assert len(rows) == 500
    assert [row["answer"] for row in rows if not is_correct(row["solution"], row["answer"])] == []
    assert all(gold_answer(row["answer"]) == row["answer"].strip() for row in rows)


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        (r"The answer is 2\sqrt{3}.", r"2\sqrt{3}", "2"),
        (r"The answer is 5\pi square units.", r"5\pi", "5"),
        ("The answer is (3, 4).", "(3,4)", "3"),
        ("Answer: There are 3 boxes with 12 apples each, so 36 apples.", "36", "3"),
        ("The answer is 36 apples, so 3 boxes are full.", "36", "3"),
        (r"The answer is \$1,200.", "1200", "1"),
        ("The answer is B because fish swim.", "B", "A"),
        ("Fish swim. The best choice is (D).\nIt has 2 reasons.", "D", "2"),
        ("E. relaxation\n\nHe was not paid.", "E", "D"),
        ("A box has 7. The best option is to take all 7.", "7", "A"),
        ("The answer is yes.", "Yes", "No"),
        (r"\boxed{4\text{ PM}}", r"4 \text{PM}", r"4\text{ AM}"),
        (r"\boxed{1 1/2}", "1 1/2", "11/2"),
        (r"\boxed{1.6 \cdot 10^{-19}\ \mathrm{C}}", "1.6e-19", "1.6e-18"),
        (r"\boxed{3\times10^8 \text{ m/s}}", "3E+8", "3"),
        (r"\boxed{2.2 \times 10^{5} \mathrm{~kg} \mathrm{~m}^{-3}}", "2.2e5", "2.2"),
        ("It is about 6.02 × 10²³ atoms.", "6.02e23", "10"),
        ("The answer is 2.5 x 10^-3 grams.", "0.0025", "2.5"),
        (r"\boxed{(2.5 \times 10^{3}, 1)}", "(2.5e3, 1)", "(2.5e4, 1)"),
        (r"\boxed{\frac{1}{2^{99}}}", "2^{-99}", "2^{-98}"),
        (r"\boxed{x = 10^{-9}}", "1e-9", "0.000000002"),
        (r"\boxed{(1, 10^{-8})}", "(1, 0.00000001)", "(1, 0.00000002)"),
        (r"\boxed{0.333333}", r"\frac13", "0.33"),
        (r"\boxed{0.0000001}", "1/10000000", "1/20000000"),
        (r"\boxed{3.5}", "3.5 (square feet)", "3.5 (million)"),
        (r"\boxed{\frac12}", "1/2 [cup]", "1/2 (x)"),
        (r"\boxed{1\,234\,567}", "1 234 567", "1"),
        ("There are 10\u202f080 orders.", "10{,}080", "80"),
        (r"\boxed{-2 1/2}", "-2.5", "-1.5"),
        ("She needs 2½ cups.", "5/2", "2"),
        ("She needs 5 2/7 cups.", r"5\frac{2}{7}", "2/7"),
        ("The answer is 2 and 1/3.", "7/3", "2"),
        (r"\boxed{2∛(27)}", "6", "2"),
        (r"\boxed{√3/2}", r"\frac{\sqrt3}{2}", r"\sqrt{3/2}"),
        ("The area is 9π.", r"9\pi", "9"),
        ("The side is 4√5.", r"\sqrt{80}", "5"),
        (r"The side is $4\sqrt{5}$ cm.", r"\sqrt{80}", "5"),
        ("The answer is 4 sqrt(5).", r"\sqrt{80}", "4"),
        ("The answer is 3 + 2√2.", r"2\sqrt2+3", "3"),
        ("The answer is 3 - 2i.", "-2i+3", "3"),
        ("The answer is 4x.", "4x", "4"),
        ("The answer is 5².", "25", "5"),
        ("The area is 24 cm^2.", "24", "2"),
        ("The area is 24 m².", "24", "2"),
        (r"\boxed{-1 + 2e}", "2e-1", "2"),
        (r"\boxed{2t}", r"t \cdot 2", "2"),
        (r"\boxed{\frac{1}{m} t}", "t/m", "1/m"),
        (r"\boxed{2\sqrt{3}\text{ cm}}", r"\sqrt{12}", "2"),
        (r"\boxed{2\text{ million}}", "2,000,000", "2"),
        ("The answer is $1.5 million dollars.", "1500000", "1.5"),
        ("That leaves $4 million for parks.", "4", "32"),
        ("Week 3:210 pages", "210", "3"),
        (r"\boxed{8}", "8 (ice-cream cones)", "8(x)"),
        ("The answer is (1+√5)/2.", r"\frac{1+\sqrt5}{2}", "1"),
        ("It is 2(1+√5).", r"2+2\sqrt5", "2"),
        ("The answer is 5!.", "120", "5"),
        (r"\boxed{\textbf{(C) }12}", "12", "B"),
        (r"\boxed{(3,4) \text{ meters}}", "(3,4)", "(4,3)"),
        ("<answer>x = 1 or x = 2</answer>", "1, 2", "2"),
        (r"\boxed{12cm}", "12", "1"),
        (r"\boxed{25^\circ\text{C}}", "25", "52"),
        (r"So $x_1 = \boxed{6}$, $x_2 = \boxed{-2}$ or $x_3=\boxed{0}$.", "-2, 0, 6", "0"),
        (r"The least is \boxed{2} and the greatest is \boxed{9}.", "2, 9", "9"),
        ("\\[\\boxed{2}\\]\n\\[\\boxed{9}\\]", "9, 2", "9"),
        (r"It is \boxed{\frac12} or \boxed{0.5}.", "1/2", "2"),
        (r"It is \boxed{3}, no wait, \boxed{18}.", "18", "3, 18"),
        (r"With \boxed{5} and \boxed{7}, the total is \boxed{12}.", "12", "5, 7, 12"),
        (r"It is \boxed{12}, \boxed{\text{(B)}}.", "B", "A"),
        ("The answer is 3 or 4.", "4, 3", "3"),
        ("The answer is $-2$ and $6$.", "6, -2", "-2"),
        ("The answer is $6$, and $2$ are left.", "6", "2"),
        ("The answer is I.", "I", "J"),
        ("The answer is I think 5.", "5", "I"),
        ("The answer is **choice (c)**, 12 apples.", "C", "12"),
        ("Of the 4, option H is correct.", "H", "4"),
        ("Answer: b", "(B)", "A"),
        ("The answer is C — the 4 outer planets.", "C", "4"),
        ("The answer is (A) or (C).", "C, A", "A"),
        (r"\boxed{\text{Option B}}", "B", "C"),
        (r"\boxed{\textbf{(D)}\ 12}", "D", "A"),
        (r"\boxed{D: A cat}", "D", "A"),
        (r"\boxed{(A), (C)}", "(A), (C)", "A"),
        (r"\boxed{A - B}", "-B + A", "A"),
        ("<answer>\n3/4\n</answer> That took 2 steps.", "0.75", "2"),
        ("<answer>She has 19 books after 2 days.</answer>", "19", "2"),
        ("<answer>x^2 + 1</answer>", "1 + x^2", "1"),
        ("<answer>New York</answer>", "new york", "York"),
        ("[THINK]Is it 7?[/THINK]**True**", "true", "false"),
        ("No, 91 is 7 times 13.", "no", "yes"),
        ("Yes, she has 19 books.", "19", "no"),
        ("Paris.", "paris", "Pairs"),
        ("The answer is east.", r"\text{east}", r"\text{seat}"),
        ("Of 3 orders, the answer is CAB.", "CAB", "ABC"),
        (r"\boxed{BA}", "BA", "AB"),
        (r"\boxed{yx}", "xy", "x"),
        ("\\boxed{18}\n\n**Problem 2:** Add 1 and 6.\n\\boxed{7}", "18", "7"),
        ("#### 18\n\nQ: Add 1 and 6.\nA: 7", "18", "7"),
        ("Question: Add 9 and 9.\nThe answer is 18.", "18", "9"),
        ("Question 1: Boys?\nAnswer: 5\nQuestion 2: All?\nAnswer: 12", "12", "5"),
        (r"\boxed{1011_{2}}", "1011_2", "1011_3"),
        ("The answer is 314₅.", "314", "314_7"),
        (r"\boxed{3:15\text{ p.m.}}", "15:15", "3:15 AM"),
        ("It leaves at 6:30.", "06:30", "30"),
        (r"\boxed{4:00}", "4", "4:30"),
        (r"\boxed{2:4}", "1:2", "2:1"),
        ("所以选C。", "C", "A"),
        ("A 有 3 个。故选：（B）", "B", "3"),
        ("正确答案为D选项，共 4 个。", "D", "4"),
        ("答えは１８です。3箱あります。", "18", "3"),
        ("Die Antwort ist 18, in 3 Kisten.", "18", "3"),
        ("মোট ২৪টি কলম।", "24", "2"),
        ("الناتج ٣٫٥", "3.5", "5"),
        ("температура равна -5.", "-5", "5"),
        ("It is in COVID-19.", "19", "-19"),
        (r"\boxed{18\text{ рублей}}", "18", "8"),
        (r"\boxed{5千克}", "5", "5000"),
        (r"\boxed{1.2亿元}", "120000000", "1.2"),
        (r"\boxed{3万5000}", "35000", "3"),
        (r"\boxed{2α}", r"2α", "2"),
        (r"\boxed{2}或\boxed{5}", "5, 2", "5"),
        (r"\boxed{2}，所以共有\boxed{5}个", "5", "2, 5"),
        ("Es sind 2,5 Liter.", "2.5", "5"),
        (r"\boxed{0{,}125}", "1/8", "125"),
        (r"\boxed{1{,}250}", "1250", "1.25"),
        ("\\boxed{12}\n\nAnswer: B", "12", "A"),
        ("\\boxed{12}\n\nSo option B is correct.", "B", "A"),
        ("\\boxed{v = d/t}\n\nAnswer: 12", "12", "1"),
        ('```json\n{"answer": 12, "confidence": 0.9}\n```', "12", "0.9"),
        ("{'final_answer': '\\frac{1}{2}', 'steps': 3}", "0.5", "3"),
        ('{"answer": ["A", "D"]}', "AD", "A"),
        ('{"answer": false}', "No", "Yes"),
        ("Answer: Bo has 3 rows. Each has 4. So there are 12.", "12", "3"),
        ("Answer: 12 chairs. So 3 rows hold 4.", "12", "4"),
        ("Answer: There are 12 chairs.\nExplanation: 12 / 3 = 4.", "12", "4"),
        (r"\boxed{[1, 1]}", "1, 1", "1, 1, 1"),
        (r"\boxed{1}", "1", "1, 1"),
        (r"\boxed{1, 2, 2}", "2, 1, 2", "1, 1, 2"),
        (r"\boxed{2, 7}", "[2, 7]", "[7, 2]"),
        (r"\boxed{[2, 7]}", "[2,7]", "(2, 7)"),
        (r"\boxed{DA}", "A, D", "A, B, D"),
        ("共 3 项。<eoe>\n【答案】: B，D <eoa>", "BD", "B"),
        ("A)59", "A", "B"),
        ("A)59", "59", "5"),
        ("It is 78.21, closest to option E) $78.20.", "E", "D"),
        ("答案：A、D", "AD", "A"),
        (r"\boxed{B, C, A}", "BCA", "CAB"),
        (r"\boxed{2+3i}", "B. 2+3i", "B. 2-3i"),
        (r"\boxed{B}", "(B) 12", "(C) 12"),
        (r"\boxed{\text{Grade 12}}", "12", "11"),
        (r"\boxed{12}", "12th grade", "negative 12"),
        (r"\boxed{5}", "Day 5", "log 5"),
        ("The answer is x^2 + 1.", "1 + x^2", "1"),
        ("The answer is x^2 + y^2 = 1.", "y^2 + x^2 = 1", "x + y = 1"),
    ],
)
def test_an_answer_is_read_whole(response, right, wrong):
    assert is_correct(response, right)
    assert not is_correct(response, wrong)


@pytest.mark.parametrize(
    ("response", "rule"),
    [
        ('{"answer": 7}', "json_field"),
        ("<answer>7</answer>", "answer_tags"),
        ("\\boxed{7}", "box"),
        ("The answer is 7.", "announced"),
        ("Option B is correct.", "choice"),
        ("Paris.", "word"),
        ("She has 7 left.", "last_number"),
        ("Answer: First take 3. That leaves 7.", "last_number"),
        ("I cannot say.", None),
    ],
)
def test_a_verdict_names_the_rule_that_found_the_answer(response, rule):
    assert judge(response, "7").rule == rule


def test_a_number_has_one_value_in_every_form():
    rng = random.Random(0)
    for _ in range(200):
        whole, above, below, power = (
            rng.randrange(1, 10**7),
            rng.randrange(1, 99),
            rng.randrange(2, 99),
            rng.randrange(-40, 40),
        )
        forms = {
            Fraction(whole): [f"{whole:,}".replace(",", gap) for gap in (",", "{,}", "\\,", ",\\!", " ")],
            whole + Fraction(above, below): [f"{whole} {above}/{below}", f"{whole}\\frac{{{above}}}{{{below}}}"],
            Fraction(f"-{above}.5e{power}"): [f"-{above}.5e{power}", f"-{above}.5 \\times 10^{{{power}}}"],
        }
        for value, texts in forms.items():
            assert {number_value(text) for text in texts} == {value}
            assert all(is_correct(f"So it is {text}.", texts[0]) for text in texts)
    assert number_value("1/0") is None
