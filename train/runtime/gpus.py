"""This machine's NVIDIA GPUs, found without torch, and shared out among jobs that run side by side."""

import logging
import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


def has_gpu() -> bool:
    """Whether there is one that the user has not hidden, even if its driver is broken."""
    return bool(_visible()) or "version mismatch" in _listing()


@contextmanager
def reserved(wanted: int, out: Path) -> Iterator[dict[str, str]]:
    """Wait for GPUs that no other job in `out` is using, and yield the environment that shows only those."""
    gpus = _visible()
    if len(gpus) < wanted:
        yield {}
        return
    (out / ".locks").mkdir(parents=True, exist_ok=True)
    for attempt in count():
        with ExitStack() as locks:  # all or none, so that two jobs never wait for each other
            taken: list[str] = []
            for name, uuid in gpus.items():
                if len(taken) < wanted:
                    with suppress(Timeout):
                        locks.enter_context(FileLock(out / ".locks" / uuid.replace("/", "-"), timeout=0))
                        taken.append(name)
            if len(taken) == wanted:
                yield {"CUDA_VISIBLE_DEVICES": ",".join(taken)}
                return
        if not attempt:
            log.info("  waiting for %d of the GPUs that other jobs are using", wanted)
        time.sleep(random.SystemRandom().random())


def _visible() -> dict[str, str]:
    """Each GPU's name in CUDA_VISIBLE_DEVICES, and its UUID: Slurm calls every job's first GPU 0."""
    uuids = dict(re.findall(r"^GPU (\d+): .*\(UUID: (.+)\)", _listing(), re.MULTILINE))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not uuids:
        return uuids
    names = [name.strip() for name in chosen.split(",")]
    return {name: uuids.get(name, name) for name in names if name in uuids or name.startswith(("GPU-", "MIG-"))}


def _listing() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
