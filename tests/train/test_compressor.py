"""Our set-up of llmlingua's compressor, against its own."""

import random
import string

import torch
from transformers import BertConfig, BertForTokenClassification, BertTokenizer

from tests.tiny import REASONING, tiny_tokenizer
from train.methods import tokenskip
from tts import ChatFormat


def test_it_compresses_as_llmlinguas_constructor_would_and_reseeds_nothing(tmp_path, monkeypatch):
    from llmlingua import PromptCompressor

    name = str(tmp_path / "bert-base-multilingual-cased")
    marks = string.ascii_letters + string.digits + string.punctuation
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *marks, *(f"##{mark}" for mark in marks)]
    BertTokenizer({word: index for index, word in enumerate(words)}, do_lower_case=False).save_pretrained(name)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertForTokenClassification(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(name)

    before = random.getstate(), torch.initial_seed()
    ours = tokenskip.load_compressor(name)
    assert (random.getstate(), torch.initial_seed()) == before
    monkeypatch.setattr("tiktoken.encoding_for_model", lambda _: None)
    monkeypatch.setattr("llmlingua.prompt_compressor.seed_everything", lambda _: None)
    theirs = PromptCompressor(name, ours.device, model_config={"trust_remote_code": False}, use_llmlingua2=True)
    plain = vars(ours).keys() - {"model", "tokenizer"}
    assert {key: vars(ours)[key] for key in plain} == {key: vars(theirs)[key] for key in plain}

    text, chat, outputs = REASONING * 8, ChatFormat(tiny_tokenizer()), []  # several chunks
    for compressor in (ours, theirs):
        monkeypatch.setattr(tokenskip, "load_compressor", lambda _, compressor=compressor: compressor)
        outputs.append([tokenskip.compress_text(text, 0.4, name, chat, digits) for digits in (True, False)])
    assert outputs[0] == outputs[1]
    assert all(0 < len(short) < 0.9 * len(text) for short in outputs[0])
