"""The layouts that we know, and the names that other data sets give their columns."""

import re
from typing import NamedTuple

Layout = dict[str, list[str]]  # a field -> the columns that are joined to give it


class Known(NamedTuple):
    """A layout names the fields that the usual names would leave open. "a|b" is whichever of the two is filled."""

    name: str
    fields: dict[str, str]
    others: str = ""  # the columns that it has but does not read

    @property
    def columns(self) -> set[str]:
        return set(re.findall(r"[^| ]+", " ".join([*self.fields.values(), self.others]))) - {"none"}


KNOWN_LAYOUTS = [
    Known(
        "ttsprune", {"answer": "gold", "response": "response", "group": "group", "choices": "none"}, "sample verdict"
    ),
    Known(
        "ttsprune export",
        {"question": "question", "answer": "gold", "response": "response", "reasoning": "none"},
        "prompt_text completion_text completion.assistant original",
    ),
    Known("TRL", {"question": "prompt.user", "answer": "gold", "response": "completion.assistant"}),
    Known("lm-evaluation-harness", {"answer": "target", "response": "resps"}, "doc_id doc filtered_resps"),
    Known("OpenCompass", {"question": "origin_prompt", "answer": "gold", "response": "prediction"}),
    Known("BIG-Bench Hard", {"question": "input", "answer": "target", "response": "prediction"}),
    Known("GAOKAO-Bench", {"answer": "standard_answer"}, "question analysis"),
    Known("LLaMA-Factory", {"question": "prompt", "answer": "label", "response": "predict"}),
    Known("Qwen2.5-Math", {"answer": "gt", "response": "code"}, "question pred"),
    Known("MAmmoTH", {"answer": "correct", "response": "solution"}, "question pred"),
    Known("Chinese exams", {"answer": "choice_answer|answer"}, "question"),
    Known("OpenR1-Math", {"answer": "answer", "response": "generations"}, "solution messages.assistant finish_reasons"),
    Known("s1", {"answer": "solution", "response": "attempt", "reasoning": "thinking_trajectories"}, "question"),
    Known("Sky-T1", {"answer": "solution", "response": "deepseek_solution", "reasoning": "reasoning"}),
    Known(
        "OpenThoughts",
        {"answer": "ground_truth_solution", "response": "deepseek_solution", "reasoning": "deepseek_reasoning"},
    ),
]

CHATS = ("messages", "prompt", "completion", "conversations", "conversation", "chat")
# Beside one of these, `answer` is the model's.
SURE_GOLDS = ["gold", "answerkey", "ground_truth", "gold_answer", "gt_answer", "correct_answer", "expected_answer"]
# Beside one of these, `solution` is the working.
BARE_GOLDS = ["answer", "final_answer", "final_ans", "lsolutions", "target"]
# Names with a space between them are several columns, read as one text.
USUAL = {
    "question": [
        *("body question", "question", "messages.user", "prompt.user", "problem", "squestion", "query", "prompt"),
        *("instruction input", "instruction", "input", "question_stem", "question_text", "problem_text", "ctx", "goal"),
        *("conversations.user", "conversation.user", "chat.user"),
    ],
    "answer": [
        *(*SURE_GOLDS, *BARE_GOLDS, "solution", "answers", "answer_key", "reference_answer", "ground_truth_solution"),
        *("gt", "answer_index", "answer_idx", "correct_option", "cop", "correct", "label"),
    ],
    "response": [
        *("response", "ori_output", "completion", "generation", "model_output", "output"),
        *("responses", "completions", "generations", "model_outputs", "outputs", "resps", "model_response"),
        *("generated_solution", "generated_text", "generated_responses", "choices"),  # as a server replies
        *(f"{chat}.assistant" for chat in CHATS),
    ],
    "reasoning": ["reasoning", "reasoning_content", "thinking"],
    "choices": ["choices", "options", "answer_choices", "answer_options", "endings"],
    "context": ["context", "passage", "article", "paragraph", "story", "narrative"],
    "group": ["level"],
}
# A column of such a name is never read unasked, but it is offered, and it puts a usual column in doubt.
POSSIBLE = {
    "context": re.compile(r"tables?|(?:pre|post)_text|(?:context|passage|paragraph)s|(?:document|premise)s?|scenario"),
    "answer": re.compile(
        r"(?!.*(?:pred|model|extract|generat|pars|llm|wrong|incorrect|has_|is_))"
        r"(?:(?:.*_)?(?:ans|answers?|gold|gt|truth|solution)|(?:gold|true|correct|expected)_.*|references?|expected"
        r"|answer_(?:number|value|letter|text|label))"
    ),
    "response": re.compile(r"(?:.*_)?(?:respon|completion|generat|output|pred|attempt|reply).*|.+_(?:solution|answer)"),
    "reasoning": re.compile(r"(?!gt_|gold_)(?:.*_)?(?:(?:reasoning|thinking|thought).*|cot)"),
}
VERDICT = re.compile(r"(?:is_)?correct(?:ness)?|label|acc|score|exact_match")  # of a response, in an evaluation's dump
PICTURE = re.compile(r"(?:decoded_|has_)?(?:image|img|picture|figure)s?(?:_(?:\d+|path|url|file))?")
OPTION_COLUMN = re.compile(r"(?P<stem>|option|opt|op|choice|answer|ans|ending|sol)_?(?P<label>[a-z]|\d\d?)")
WRONG_OPTION_COLUMN = re.compile(r"(?:(?:incorrect|wrong)(?:_?answer)?|distractor)(?:s|_?\d)")
# A header, or a row that is no wrapper around others, is recognised by these.
FAMILIAR = {name for names in USUAL.values() for joined in names for name in joined.split()} | set(CHATS)


def known_layout(columns: set[str]) -> Known:
    """The largest layout whose columns are all there. It leaves the response open if a further column could be it."""
    fitting = [known for known in KNOWN_LAYOUTS if known.columns <= columns]
    known = max(fitting, key=lambda known: len(known.columns), default=Known("", {}))
    if (columns - known.columns - {"choices"}) & set(USUAL["response"]):
        return known._replace(fields={field: name for field, name in known.fields.items() if field != "response"})
    return known
