"""The entry point of each child process: `python -m train.runtime.worker SPEC INBOX`."""

import contextlib
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from train.config.settings import Settings
from train.errors import RunError, first_line
from train.models.policy import Policy
from train.runtime.launch import kill_descendants
from train.store.files import Row
from tts import UnsupportedModel


@dataclass(frozen=True)
class Job:
    folder: Path
    settings: Settings
    arguments: Row
    rank: int = 0
    world_size: int = 1

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.settings)


def main() -> None:
    spec_file, inbox = sys.argv[1:]
    spec = json.loads(Path(spec_file).read_bytes())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command too, which ends us
    threading.Thread(target=_exit_with_the_command, daemon=True).start()
    launch = Settings.model_validate(spec["settings"]).launch
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if spec["layout"] != "ranks" or launch.strategy == "single":
        _become_independent(1 if spec["layout"] == "ranks" else launch.gpus_per_model)
    logging.getLogger("train").addHandler(logging.StreamHandler())
    logging.getLogger("train").setLevel(logging.WARNING if rank else logging.INFO)
    logging.getLogger("train").propagate = False
    logging.getLogger("bitsandbytes.backends.cpu").setLevel(logging.ERROR)  # it warns whenever PEFT imports it
    while spec_file:
        _work(Path(spec_file), rank, world_size)
        spec_file = inbox and _next_spec(Path(inbox), rank)
    gc.freeze()  # or the exit spends a second on collecting torch's modules


def _next_spec(inbox: Path, rank: int) -> str:
    (message := inbox / f"next-{rank}").unlink(missing_ok=True)
    (inbox / f"idle-{rank}").touch()
    while not message.exists():
        time.sleep(0.1)
    return message.read_text(encoding="utf-8")


def _work(spec_file: Path, rank: int, world_size: int) -> None:
    spec = json.loads(spec_file.read_bytes())
    job = Job(spec_file.parent, Settings.model_validate(spec["settings"]), spec["arguments"], rank, world_size)
    try:
        resolve_name(spec["worker"])(job)
    except Exception as error:
        message = explain(error, sys.modules.get(spec["worker"].partition(":")[0]))
        if message is None:
            traceback.print_exc()
            message = f"{type(error).__name__}: {first_line(error)}"
        # The first failure is the cause; other ranks then fail for having lost a peer.
        with contextlib.suppress(OSError), (job.folder / "error.txt").open("x") as file:
            file.write(message if world_size == 1 else f"rank {rank}: {message}")
        _die()


def explain(error: Exception, stage: object) -> str | None:
    """A few lines for a failure that the user can remedy, or None for one that needs its traceback.

    `stage` is the module that failed, which may have a `MEMORY_REMEDY`.
    """
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "can't allocate memory")):
        remedy = getattr(stage, "MEMORY_REMEDY", "lower score.pass_tokens, or raise launch.gpus_per_model")
        return f"out of memory; {remedy}. Finished work is kept, and the command resumes."
    if isinstance(error, RunError | UnsupportedModel | FloatingPointError) or "No space left" in str(error):
        return str(error)
    return None


def _become_independent(gpus: int) -> None:
    """See only our own GPUs, and nothing of torchrun, which vLLM and transformers would take for their own."""
    first = int(os.environ.get("LOCAL_RANK", 0)) * gpus
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible is not None else [str(index) for index in range(first + gpus)]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[first : first + gpus])
    for name in list(os.environ):
        if name.startswith(("TORCHELASTIC_", "MASTER_")) or name.removeprefix("LOCAL_") in ("RANK", "WORLD_SIZE"):
            del os.environ[name]


def _exit_with_the_command() -> None:
    os.read(sys.stdin.fileno(), 1)
    _die()


def _die() -> None:
    """At once: an orderly exit would wait for collectives that can no longer finish."""
    kill_descendants(os.getpid())
    os._exit(1)


if __name__ == "__main__":
    main()
