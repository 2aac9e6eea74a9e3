"""Refuse, before any weights load, questions that the model would misread and a decoder that cannot run."""

from train.data.problems import pool_digest
from train.errors import RunError
from train.pipeline.run import Run
from train.pipeline.stages.generate import dialogue
from train.store.files import digest, write_json


def check_prompts(run: Run) -> None:
    """It needs the tokenizer, which takes seconds to load, so a pass is remembered."""
    settings, tests = run.settings, [problem for problems in run.problems.test.values() for problem in problems]
    problems = [*run.problems.train, *tests]
    checked = [
        run.model,
        run.decoder,
        settings.evaluate.max_tokens,
        pool_digest(run.problems.train),
        pool_digest(tests),
    ]
    if (note := settings.out / ".checked" / digest(checked)).exists():
        return
    for problem in problems:
        if tokens := run.policy.chat.control_tokens_in(problem.question):
            cause = f"a question holds {tokens[0]}, which {settings.model.name} would read as a token of its template"
            raise RunError(f"{cause}; remove it from: {problem.question[:80]}")
    request = {"suffix": "", "max_tokens": settings.evaluate.max_tokens, "seed": 0}
    request |= {"decoder": run.decoder} if run.decoder else {}
    for problem in sorted(tests, key=lambda problem: len(problem.question))[-1:]:
        next(dialogue(run.policy, request, {"question": problem.question, "sample": 0}))
    write_json(note, {})
