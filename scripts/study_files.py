"""Put the questions back into the study of docs/thinking, which holds them by key.

python scripts/study_files.py gsm8k_train.jsonl gsm8k_test.jsonl math_train.jsonl math500.jsonl

It writes study/NAME.jsonl for each set of problems, and for each file of training responses.
The confirmation problems have the lowest keys among those that no other set holds: 600 of GSM8K's, less its first 100,
and 150 of MATH-500. The other arms answer the 200 of GSM8K's that `data.test_size=200` draws: `tts` and `tokenskip`
at rate 0.5 and `st_icl`, all from the problems of `mixed`; and a second seed of `mixed`.
`early_exit` answers all of both sets, which we decided after it had answered those 200.
st_icl_responses holds the samples that `st_icl` chose: `method=unpruned` trains on them without sampling again.
"""

import json
import re
import sys
from pathlib import Path

from train.reporting.records import load_records
from train.store.files import Row, digest, read_jsonl, write_jsonl

STUDY = Path(__file__).parent.parent / "docs" / "thinking"


def question_of(row: Row) -> str:
    return str(row.get("question") or row["problem"]).strip()


def restored(problem: Row, row: Row) -> Row:
    """Where a response quotes 30 characters or more of its question, it holds their place as ⟦START:END⟧."""
    if not row:
        return problem
    question = question_of(problem)
    response = re.sub(r"⟦(\d+):(\d+)⟧", lambda span: question[int(span[1]) : int(span[2])], row["response"])
    return {"question": question, "answer": problem["answer"].rpartition("#### ")[2], **row, "response": response}


if __name__ == "__main__":
    rows = [json.loads(line) for file in sys.argv[1:] for line in Path(file).read_bytes().splitlines()]
    problems = {digest(question_of(row)): row for row in rows}
    largest_last = sorted(load_records(STUDY), key=lambda record: len(record.results))
    sets: dict[str, dict[str, Row]] = {r.benchmark: {key: {} for key in r.results} for r in largest_last}
    for file in STUDY.glob("*_confirmation.txt"):
        sets[file.stem] = {key: {} for key in file.read_text().split()}
    for file in STUDY.glob("*_responses.jsonl"):
        sets[file.stem] = {row.pop("key"): row for row in read_jsonl(file)}
    Path("study").mkdir(exist_ok=True)
    for name, own in sets.items():
        write_jsonl(Path("study", f"{name}.jsonl"), [restored(problems[key], row) for key, row in own.items()])
