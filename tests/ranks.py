"""Real DDP and DeepSpeed ranks, forked from one process that has paid for the imports."""

import multiprocessing
import os
import socket
import sys
from multiprocessing.connection import wait

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["trl.trainer.sft_trainer", "trl.trainer.grpo_trainer", "deepspeed"])


def train_on_ranks(work, layout, folder, settings, arguments, poll=None):
    """In place of `run_worker`. Only training is spread; what the ranks print is left in `out`/ranks.log."""
    from tests.runs import work_here

    if layout != "ranks" or settings.launch.strategy == "single":
        return work_here(work, layout, folder, settings, arguments)
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    ranks = [
        _FORKS.Process(target=_rank, args=(rank, meeting, work, folder, settings, arguments))
        for rank in range(settings.launch.processes)
    ]
    for rank in ranks:
        rank.start()
    wait([rank.sentinel for rank in ranks], timeout=120)
    for rank in ranks:  # one that has lost its peer would wait for ever
        rank.join(20)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * len(ranks), (settings.out / "ranks.log").read_text()


def _rank(rank, meeting, work, folder, settings, arguments):
    import torch

    from train.runtime.worker import Job

    size = settings.launch.processes
    os.environ |= meeting | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
    os.environ |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCH_EXTENSIONS_DIR": str(settings.out / "compiled")}
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = (settings.out / "ranks.log").open("a", buffering=1)
    work(Job(folder, settings, arguments, rank, size))
