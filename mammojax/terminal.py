"""Messages and progress bars. They go to standard error, and results to standard output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

# Users' text is printed as it is: no markup, no emoji codes, no line breaks inside a path.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


Advance = Callable[[float], None]


def say(message: str) -> None:
    console.print(message)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """To standard output. In a file or pipe, a row is never folded."""
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    output = Console(markup=False, emoji=False, highlight=False)
    output.width = output.width if output.is_terminal else 1000
    output.print(title, table)


@contextmanager
def progress(title: str, total: float) -> Iterator[Advance]:
    """Shows a bar with the time left, and yields the function that advances it."""
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    hidden = console.is_jupyter  # where a live bar would need ipywidgets, and warn without them
    with bars.Progress(*columns, console=console, speed_estimate_period=600, disable=hidden) as bar:
        task = bar.add_task(title, total=total)

        def advance(amount: float) -> None:
            tenths = int(bar.tasks[0].percentage // 10)
            bar.advance(task, amount)
            state = bar.tasks[0]
            # A log file or a notebook shows no bar, so a long job leaves a line at each tenth.
            long_job = (state.elapsed or 0) > 30 and state.time_remaining
            if not console.is_terminal and long_job and state.percentage // 10 > tenths:
                say(f"{title}: {state.percentage:.0f}%, {state.time_remaining:.0f} s left")

        yield advance
        bar.update(task, completed=total)  # shares of it may add up to a hair less
