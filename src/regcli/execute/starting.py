"""Choosing who runs the passes."""

from regcli.execute.executor import Executor, Progress
from regcli.execute.threads import Threads
from regcli.options import RunOptions


def start_executor(options: RunOptions, progress: Progress | None = None) -> Executor:
    if options.scheduler is None:
        return Threads(options.jobs, progress)
    from regcli.execute.cluster import Cluster

    return Cluster(options.scheduler, progress)
