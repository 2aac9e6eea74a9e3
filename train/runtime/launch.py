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
from tempfile import TemporaryDirectory
from typing import Literal

import psutil

from train.config.settings import Launch, Settings
from train.errors import Outgrown, RunError
from train.runtime.gpus import reserved
from train.store.files import Row, before_waiting, write_text

# "one": a single process. "replicas": independent copies of the model. "ranks": one training job.
Layout = Literal["one", "replicas", "ranks"]

_POLL_SECONDS = 2


class _Workers:
    """Child processes, with the GPUs that they hold.

    One that stays leaves `idle-RANK` in the inbox after each spec, and then finds the next one's path in `next-RANK`.
    """

    def __init__(self, spec: Path, settings: Settings, layout: Layout, stay: bool) -> None:
        self.launch, self._ranks = settings.launch, range(_local_processes(settings.launch, layout))
        with contextlib.ExitStack() as held:
            environment = _environment(self.launch, layout) | held.enter_context(_own_gpus(settings, layout))
            self._inbox = Path(held.enter_context(TemporaryDirectory())) if stay else None
            command = [*_python(self.launch, layout), "-m", "train.runtime.worker", str(spec), str(self._inbox or "")]
            # The workers watch this pipe: it closes when we die, even by SIGKILL.
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
            self._held = held.pop_all()

    @property
    def idle(self) -> bool:
        """Whether all of them are waiting for another spec."""
        count = len(list(self._inbox.glob("idle-*"))) if self._inbox else 0
        return count == len(self._ranks) and self._child.poll() is None

    def send(self, spec: Path | None) -> None:
        """Give idle workers their next spec, or with None tell them to end."""
        assert self._inbox
        for rank in self._ranks:
            (self._inbox / f"idle-{rank}").unlink()
            write_text(self._inbox / f"next-{rank}", str(spec or ""))

    def wait(self, poll: Callable[[], None] | None = None) -> int:
        """Wait until they are idle or have ended, and return their status."""
        try:
            while self._child.poll() is None and not self.idle:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(_POLL_SECONDS)
                if poll:
                    poll()
        finally:
            if not self.idle:
                with self._held, self._child:  # which closes the pipe, and waits
                    if self._child.poll() is None:
                        kill_descendants(self._child.pid)
                        self._child.kill()
        return self._child.returncode or 0


_staying: list[_Workers] = []  # at most one


def dismiss_workers() -> None:
    """End the workers that stayed for another stage, which frees their GPUs."""
    if _staying:
        if (workers := _staying.pop()).idle:
            workers.send(None)
        workers.wait()


before_waiting.append(dismiss_workers)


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
    # vLLM takes a minute to start. It holds most of a GPU, which a user's grader may need for a judge.
    stay = arguments.get("engine") == "vllm" and settings.launch.nodes == 1 and not settings.grader.function
    try:
        if stay and _staying and _staying[0].idle and _staying[0].launch == settings.launch:
            (workers := _staying.pop()).send(spec.resolve())
        else:
            dismiss_workers()
            workers = _Workers(spec.resolve(), settings, layout, stay)
        status = workers.wait(poll)
    finally:
        spec.unlink(missing_ok=True)  # it alone holds the settings that are not published
    if workers.idle:
        _staying.append(workers)
    elif status:
        cause = error_file.read_text() if error_file.exists() else _silent_death(status)
        if not cause.endswith(str(Outgrown())):
            raise RunError(f"{folder.name} failed: {cause}")
        run_worker(work, layout, folder, settings, arguments, poll)


def _own_gpus(settings: Settings, layout: Layout) -> contextlib.AbstractContextManager[dict[str, str]]:
    launch = settings.launch
    if launch.nodes > 1:  # the scheduler has given each node its GPUs
        return contextlib.nullcontext({})
    each = 1 if layout == "ranks" else launch.gpus_per_model
    return reserved(_local_processes(launch, layout) * each, settings.out)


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
