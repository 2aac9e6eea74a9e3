"""torchrun, less the traceback of its own that would bury a worker's error."""

import sys
from functools import partial

from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import api
from torch.distributed.run import parse_args, run

if __name__ == "__main__":
    # Nodes finish their shares at different times, and by default the first waits only 5 minutes for the rest.
    api.LocalElasticAgent = partial(api.LocalElasticAgent, exit_barrier_timeout=7 * 86400)  # type: ignore[misc,assignment]
    try:
        run(parse_args(sys.argv[1:]))
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        sys.exit(f"rank {rank} ended with status {failure.exitcode}")
