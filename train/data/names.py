"""The names that data sets give their columns, each list in order of preference."""

import re

# Names with a space between them are several columns, read as one text.
USUAL = {
    "question": [
        *("body question", "question", "problem", "squestion", "query", "prompt"),
        *("instruction input", "instruction", "input", "question_stem", "question_text", "ctx", "goal"),
    ],
    "answer": [
        *("gold", "answerkey", "ground_truth"),
        *("gold_answer", "gt_answer", "correct_answer", "expected_answer"),  # beside these, "answer" is the model's
        *("answer", "final_answer", "final_ans", "lsolutions", "target", "solution"),
        *("answers", "answer_key", "reference_answer", "ground_truth_solution", "gt"),
        *("answer_index", "answer_idx", "correct_option", "cop", "correct", "label"),
    ],
    "response": [
        *("response", "ori_output", "completion", "generation", "model_output", "output"),
        *("responses", "completions", "generations", "model_outputs", "outputs", "resps"),
        *("model_response", "generated_solution", "generated_text", "choices"),  # as a server replies
    ],
    "reasoning": ["reasoning", "reasoning_content", "thinking"],
    "choices": ["choices", "options", "answer_choices", "answer_options", "endings"],
    "context": ["context", "passage", "article", "paragraph", "story", "narrative"],
    "group": ["level"],
}
CHATS = ("messages", "prompt", "completion", "conversations", "conversation", "chat")
CHAT_PARTS = {"question": "user", "response": "assistant", "reasoning": "reasoning"}
OPTION_COLUMN = re.compile(r"(?P<stem>|option|opt|op|choice|answer|ans|ending|sol)_?(?P<label>[a-z]|\d\d?)")
WRONG_OPTION_COLUMN = re.compile(r"(?:(?:incorrect|wrong)(?:_?answer)?|distractor)(?:s|_?\d)")
# A header, or a row that is no wrapper around others, is known by these.
KNOWN = {name for names in USUAL.values() for joined in names for name in joined.split()} | set(CHATS)


def plain(name: object) -> str:
    """One spelling for `Final Answer`, `final-answer` and `final_answer`."""
    return re.sub(r"[\s-]+", "_", str(name).strip(" \t\r\n\xa0\ufeff\u200b").lower())
