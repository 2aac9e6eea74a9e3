import pytest
import torch
from transformers import AutoTokenizer

from tests.conftest import read_jsonl
from tests.tiny import QUESTION, RESPONSE, VOCAB, tiny_model, tiny_tokenizer
from tts import ChatFormat, ScoredTrace, Scorer
from tts.scoring.cue import Cue
from tts.scoring.reference import token_logps
from tts.scoring.scorer import DEFAULT_CUE


def merging(family="llama"):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["{-", "{\\", "{}"])
    return tiny_model(family, vocab_size=VOCAB + 3), tokenizer


def script(model, tokenizer, successors):
    """Make the model prefer, after each token, the listed ones in their order."""
    bonus = torch.zeros(len(tokenizer), len(tokenizer))
    for token, following in successors.items():
        for rank, other in enumerate(following):
            bonus[tuple(tokenizer.convert_tokens_to_ids([token, other]))] = 100 - 20 * rank

    def add(_, __, inputs, output):
        keep = inputs["logits_to_keep"]
        output.logits += bonus[inputs["input_ids"][0, slice(-keep, None) if isinstance(keep, int) else keep]]

    model.register_forward_hook(add, with_kwargs=True)


def test_every_math500_answer_is_measured_in_the_tokens_of_the_whole_text(public_data):
    chat = ChatFormat(AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B"))
    cue, merged = Cue(chat, DEFAULT_CUE), 0
    for answer in (row["answer"] for row in read_jsonl(public_data / "math500.jsonl")):
        (before, target), (text, start) = cue.probe_ids(answer), cue.split(answer)
        assert before + target == chat.encode(DEFAULT_CUE + answer + "}")
        assert (before, target) == (chat.encode(text), chat.encode(start + answer + "}"))
        if start:
            assert start == "{" and target[0] in cue.openers and not answer[0].isdigit()
            merged += 1
        else:
            assert (before, target) == (chat.encode(DEFAULT_CUE), chat.encode(answer + "}"))
    assert merged == 131


@pytest.mark.parametrize("cue", [DEFAULT_CUE, "\nAnswer: {", " So $\\boxed{", "{"])
@pytest.mark.parametrize("answer", ["19", "-3", "\\frac{1}{2}", "(1, 2)"])
def test_any_cue_with_a_brace_is_scored_as_its_public_text_says(cue, answer, small_tokenizer):
    model = tiny_model(vocab_size=len(small_tokenizer))
    scorer = Scorer(model, small_tokenizer, cue=cue, merged_brace=False)
    scored = scorer.score("Why?", "One is 1. Two is 2. So \\boxed{2}", answer)
    assert scored.cue + scored.target == cue + answer + "}"
    before, target = map(scorer.chat.encode, (scored.cue, scored.target))
    assert cue == "{" or before + target == scorer.chat.encode(cue + answer + "}")
    context = scorer.prepare(scored.question, scored.response).intact_ids + before
    assert scored.answer_logp == pytest.approx(token_logps(model, context, target).sum().item(), abs=1e-4)
    assert ScoredTrace.from_dict(scored.to_dict()) == scored


@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
@pytest.mark.parametrize("draft", ["19", "-7", "-8", "\\pi"])
@pytest.mark.parametrize(("preferred", "expected"), [(["{}", "{-", "{"], "-7"), (["a", "{", "{-"], "5")])
def test_the_early_exit_takes_the_likeliest_token_that_opens_an_answer(family, draft, preferred, expected):
    model, tokenizer = merging(family)
    script(model, tokenizer, {"boxed": preferred, "{-": ["7"], "{": ["5"], "7": ["}"], "5": ["}"]})
    scored = Scorer(model, tokenizer).score(QUESTION, f"One is 1. So \\boxed{{{draft}}}")
    assert (scored.answer, scored.answer_source) == (expected, "early_exit")
    assert scored.target == {"-7": "{-7}", "5": "5}"}[expected]


def test_a_right_draft_that_merges_with_the_brace_needs_no_decoding():
    (model, tokenizer), passes = merging(), []
    script(model, tokenizer, {"boxed": ["{-"], "{-": ["7"], "7": ["}"]})
    scorer = Scorer(model, tokenizer, chat=ChatFormat(tokenizer, system="Hi."))  # too short to run apart
    model.register_forward_pre_hook(lambda *_: passes.append(1))
    assert scorer.score(QUESTION, RESPONSE.replace("{19}", "{-7}")).answer == "-7"
    assert len(passes) == 2  # the intact trunk, then the rest of the tree
