"""Symbolic comparison by math-verify, in a helper process that a hopeless expression kills.

math-verify's own time-out works in the main thread only and cannot interrupt one huge computation.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from typing import Any

CPU_SECONDS = 5  # processor time, so that a busy machine does not change a verdict

_lock = threading.Lock()
_helpers: dict[int, subprocess.Popen[str]] = {}  # by process id: a fork must not share its parent's pipes


def symbolically_equal(answer: str, gold: str) -> bool | None:
    """Whether two LaTeX expressions are equal, or None if the comparison ran out of time."""
    with _lock:
        if os.getpid() not in _helpers:
            _helpers[os.getpid()] = subprocess.Popen(
                [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        helper = _helpers[os.getpid()]
        assert helper.stdin and helper.stdout
        try:
            print(json.dumps([answer, gold]), file=helper.stdin, flush=True)
            reply = helper.stdout.readline()
        except BaseException:
            _stop_helper()  # or its late reply would answer the next question
            raise
        if reply:
            return bool(json.loads(reply))
        status = helper.wait()
        _stop_helper()
        if status != -signal.SIGPROF:
            raise RuntimeError(f"the grading process ended with status {status}")
        return None


@atexit.register
def _stop_helper() -> None:
    if helper := _helpers.pop(os.getpid(), None):
        helper.kill()
        helper.communicate()


def _serve() -> None:
    import logging
    from dataclasses import replace

    from math_verify import LatexExtractionConfig, parse, verify

    # Its list of units holds single letters, so it would read 2t as 2.
    latex = LatexExtractionConfig(boxed_match_priority=0)
    latex = replace(latex, normalization_config=replace(latex.normalization_config, units=False))
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        # Boxed, because a bare `2\sqrt{3}` parses as 2.
        answer, gold = (
            parse(f"\\boxed{{{text}}}", [latex], extraction_mode="first_match", parsing_timeout=None)
            for text in json.loads(line)
        )
        equal = verify(gold, answer, timeout_seconds=None) and not _far_apart(gold[0], answer[0])
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(bool(equal)), flush=True)


def _far_apart(first: Any, second: Any) -> bool:
    """math-verify's tolerances are absolute, so all tiny values are equal to it."""
    try:
        ours, theirs = (sorted(_magnitudes(expression)) for expression in (first, second))
        pairs = zip(ours, theirs, strict=True)
        return any(abs(a - b) > max(a, b) / 1000 + 1e-100 for a, b in pairs)
    except (TypeError, ValueError):  # not the same count of plain values
        return False


def _magnitudes(expression: Any) -> list[Any]:
    from sympy import Eq, Expr, FiniteSet, Interval, MatrixBase, Tuple

    if isinstance(expression, Eq):
        return _magnitudes(expression.rhs) if expression.lhs.is_Symbol else []
    if isinstance(expression, Tuple | FiniteSet | Interval | MatrixBase):
        parts = expression.flat() if isinstance(expression, MatrixBase) else expression.args
        return [size for part in parts for size in _magnitudes(part)]
    # A percentage is left unevaluated, and equals its number too.
    if isinstance(expression, Expr) and expression.is_number and (size := abs(expression.evalf())).is_Number:
        return [size] if size.is_finite else []
    return []


if __name__ == "__main__":
    _serve()
