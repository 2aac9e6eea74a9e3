"""Write the GSM8K problems of the confirmation study: python scripts/confirmation_problems.py GSM8K_TEST.jsonl

docs/thinking/confirmation_problems.txt lists them by key. They are the 600 with the lowest keys among those that no
earlier run used, which leaves out the file's first 100 and the problems of every other record in docs/thinking.
"""

import json
import sys
from pathlib import Path

from train.store.files import digest

KEYS = Path(__file__).parent.parent / "docs" / "thinking" / "confirmation_problems.txt"

if __name__ == "__main__":
    lines = {digest(json.loads(line)["question"].strip()): line for line in Path(sys.argv[1]).read_bytes().splitlines()}
    Path("gsm8k_confirmation.jsonl").write_bytes(b"".join(lines[key] + b"\n" for key in KEYS.read_text().split()))
