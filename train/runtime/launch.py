"""Start the processes that work on a model, and make sure that none outlives the command."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import psutil

from train.config.settings import Launch, Settings
from train.errors import RunError
from train.runtime.gpus import reserved
from train.store.files import Row

# "one": a single process. "replicas": independent copies of the model. "ranks": one training job.
Layout = Literal["one", "replicas", "ranks"]

_POLL_SECONDS = 2


def run_worker(
    work: Callable[..., None],
    layout: Layout,
    folder: Path,
    settings: Settings,
    arguments: Row,
    poll: Callable[[], None] | None = None,
) -> None:
    """Run `work(job)`, a module-level function, in child processes, calling `poll` now and then."""
    spec, error_file = folder / "spec.json", folder / "error.txt"
    error_file.unlink(missing_ok=True)
    worker = f"{work.__module__}:{work.__name__}"
    job = {"worker": worker, "layout": layout, "settings": settings.model_dump(mode="json"), "arguments": arguments}
    spec.write_text(json.dumps(job))
    command = [*_python(settings.launch, layout), "-m", "train.runtime.worker", str(spec.resolve())]
    try:
        with _own_gpus(settings, layout) as gpus:
            status = _supervise(command, _environment(settings.launch, layout) | gpus, poll)
    finally:
        spec.unlink(missing_ok=True)  # it alone holds the settings that are not published
    if status:
        cause = error_file.read_text() if error_file.exists() else _silent_death(status)
        raise RunError(f"{folder.name} failed: {cause}")


def _own_gpus(settings: Settings, layout: Layout) -> contextlib.AbstractContextManager[dict[str, str]]:
    launch = settings.launch
    if launch.nodes > 1:  # the scheduler has given each node its GPUs
        return contextlib.nullcontext({})
    each = 1 if layout == "ranks" else launch.gpus_per_model
    return reserved(_local_processes(launch, layout) * each, settings.out)


def _supervise(command: list[str], environment: dict[str, str], poll: Callable[[], None] | None) -> int:
    # The workers watch this pipe: it closes when we die, even by SIGKILL.
    child = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
    try:
        while child.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
            if poll:
                poll()
    finally:
        assert child.stdin
        child.stdin.close()
        if child.poll() is None:
            kill_descendants(child.pid)
            child.kill()
            child.wait()
    return child.returncode


def kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _local_processes(launch: Launch, layout: Layout) -> int:
    if layout == "one" or launch.strategy == "single":
        return 1
    return launch.processes // launch.gpus_per_model if layout == "replicas" else launch.processes


def _python(launch: Launch, layout: Layout) -> list[str]:
    if layout == "one" or launch.strategy == "single":
        return [sys.executable]
    torchrun = [sys.executable, "-m", "train.runtime.torchrun", f"--nproc-per-node={_local_processes(launch, layout)}"]
    torchrun += [f"--nnodes={launch.nodes}", "--rdzv-backend=c10d", f"--rdzv-id={uuid.uuid4().hex}"]
    if launch.nodes == 1:  # port 0 takes a free one, so that two jobs can share a machine
        return [*torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [*shlex.split(launch.spawn or ""), *torchrun, f"--rdzv-endpoint={launch.address}:{launch.port}"]


def _environment(launch: Launch, layout: Layout) -> dict[str, str]:
    defaults = {"TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}
    # glibc hands each large tensor back to the system, and a CPU then spends its time on page faults.
    defaults |= {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
    if (processes := _local_processes(launch, layout)) > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // processes))
    # A scheduler or an outer launcher may have set these for the command itself.
    inherited = {key: value for key, value in os.environ.items() if key not in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}
    # DeepSpeed looks for ninja on PATH, which lacks it when the environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return defaults | inherited | {"PATH": path}


def _silent_death(status: int) -> str:
    return (
        f"a worker ended with status {status} and no error of its own. If it was killed for lack of memory, lower "
        "generate.batch_size, score.pass_tokens or sft.micro_batch_size. The same command resumes."
    )
