"""torchrun, less the traceback of its own that would bury a worker's error."""

import gc
import signal
import sys
from functools import partial

from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import api
from torch.distributed.run import parse_args, run


def culprit(error: ChildFailedError) -> int:
    """The rank that failed first. Times are whole seconds, and within one a killed rank comes before its peers."""
    order = {rank: (end.timestamp, end.exitcode != -signal.SIGKILL) for rank, end in error.failures.items()}
    return min(order, key=order.__getitem__)


if __name__ == "__main__":
    gc.freeze()  # or the exit spends a second on collecting torch's modules
    # Nodes finish their shares at different times, and by default the first waits only 5 minutes for the rest.
    api.LocalElasticAgent = partial(api.LocalElasticAgent, exit_barrier_timeout=7 * 86400)  # type: ignore[misc,assignment]
    try:
        run(parse_args(sys.argv[1:]))
    except ChildFailedError as error:
        rank = culprit(error)
        sys.exit(f"rank {rank} ended with status {error.failures[rank].exitcode}")
