"""Shows a job's progress on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from betahat.cli.output import printable
from betahat_client import Job


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Job], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress  # slow to import

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    screen = console.Console(stderr=True)
    with progress.Progress(*columns, console=screen, transient=True) as bar:
        task = bar.add_task("reading", total=None)

        def show(job: Job) -> None:
            total = None if job.fraction is None else 1.0
            bar.update(task, description=printable(job.stage or job.state), total=total, completed=job.fraction)

        yield show
