"""Trains and cross-validates the models of a config, and writes a report. Repeat it to resume."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext

from mammojax.allocator import reused_memory
from mammojax.command import run_command
from mammojax.errors import UserError

_PREFIX = "--config."


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m mammojax.run",
        description=__doc__,
        epilog="Any key of docs/configs.md can be set: --config.data.path=DIR --config.seeds=1",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE",
        help="your own, or a shipped one such as configs/auto.py, which is found from any folder",
    )
    parser.add_argument(
        "--workdir",
        metavar="DIR",
        help="the folder for the results (default: runs/<the config's name>)",
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help="run only the trials whose names match, as in 'GoogLeNet*'; may be repeated",
    )
    parser.add_argument(
        "--dry_run",
        "--dry-run",
        action="store_true",
        help="only estimate the time, memory and disk",
    )
    parser.add_argument(
        "--reader",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a radiologist's BI-RADS or other score, to compare with; may be repeated",
    )
    several = parser.add_argument_group("several processes on one study")
    several.add_argument("--slurm", action="store_true", help="one process for each task of srun")
    several.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    several.add_argument("--processes", type=int, metavar="N")
    several.add_argument("--process", type=int, metavar="INDEX", help="from 0")
    arguments, rest = parser.parse_known_args(argv)

    from mammojax.config import load_config

    config = load_config(arguments.config, _overrides(rest))
    config.report.readers += tuple(arguments.reader)

    from mammojax.study import printing, processes, runner

    given = (arguments.coordinator, arguments.processes, arguments.process)
    alone = not arguments.slurm and given == (None, None, None)
    workdir = arguments.workdir or runner.default_workdir(config)
    with nullcontext() if alone else processes.joined(*given):
        if arguments.dry_run:
            printing.print_estimates(runner.estimate_study(config, workdir, arguments.only))
        elif summary := runner.run_study(config, workdir, arguments.only):
            printing.print_summary(summary, workdir)


def _overrides(words: list[str]) -> dict[str, str]:
    """Reads `--config.KEY=VALUE`, `--config.KEY VALUE`, and `--config.KEY` for True."""
    overrides = {}
    while words:
        word = words.pop(0)
        if not word.startswith(_PREFIX):
            raise UserError(
                f"Unknown argument {word}. A key is set as --config.KEY=VALUE, "
                "such as --config.data.path=DIR."
            )
        key, equals, value = word.removeprefix(_PREFIX).partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "True"
        overrides[key] = value
    return overrides


if __name__ == "__main__":
    with reused_memory():  # before any library starts a thread
        run_command(main)
