"""Call a user's `grader.function` in a process of its own, which can be ended when it takes too long."""

import atexit
import multiprocessing
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Self

from train.config.settings import Grader
from train.errors import first_line
from train.rows import Problem, Trace
from train.runtime.launch import kill_descendants
from tts.grading.grade import Verdict

FAILED = "grader_failed"  # neither right nor wrong

_START_SECONDS = 600  # importing it may load a judge model


class OwnGrader:
    """A context in which the function can be called. Its process starts on first use."""

    def __init__(self, settings: Grader) -> None:
        self._settings = settings
        self._process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process and self._process.pid:
            kill_descendants(self._process.pid)
            self._process.kill()
            self._process.join()
        self._process = None

    def judged(self, trace: Trace, problem: Problem) -> Trace:
        """The trace with the function's verdict. After a failure, its `rule` says what went wrong."""
        if not trace.finished:
            return replace(trace, answer=None, verdict=Verdict.NO_ANSWER, rule=None)
        result = self.call((trace.opening or "") + trace.response, problem)
        if isinstance(result, str):
            return replace(trace, answer=None, verdict=FAILED, rule=result)
        return replace(trace, answer=None, verdict=Verdict.CORRECT if result else Verdict.WRONG, rule="grader.function")

    def call(self, response: str, problem: Problem) -> bool | str:
        """The function's verdict, or what went wrong."""
        cells = {"answer": problem.gold} | problem.columns | {"question": problem.question, "gold": problem.gold}
        try:
            if not self._process:
                context = multiprocessing.get_context("spawn")
                self._pipe, theirs = context.Pipe()
                self._process = context.Process(target=_serve, args=(self._settings.function, theirs))
                self._process.start()
                theirs.close()
                atexit.register(self.__exit__)  # or Python would wait for it
                self._receive(_START_SECONDS)
            self._pipe.send((response, cells))
            return self._receive(self._settings.timeout)
        except (EOFError, OSError) as error:
            self.__exit__()
            return str(error) if isinstance(error, TimeoutError) else "its process ended"

    def _receive(self, seconds: float) -> bool | str:
        if not self._pipe.poll(seconds):
            raise TimeoutError(f"it took over {seconds:g} seconds (grader.timeout)")
        result: bool | str = self._pipe.recv()
        return result


def _serve(name: str, pipe: Connection) -> None:
    function = resolve_name(name)
    pipe.send(True)
    with suppress(EOFError):  # the command has ended
        while True:
            arguments = pipe.recv()
            try:
                verdict = function(*arguments)
                pipe.send(bool(verdict) if verdict in (True, False) else f"it returned {verdict!r:.40}, not a bool")
            except Exception as error:
                pipe.send(f"{type(error).__name__}: {first_line(error)}")
