"""What every command does around its own work."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable

from mammojax.errors import UserError
from mammojax.storage import FULL_DISK


def run_command(main: Callable[[], None]) -> None:
    """Calls `main`, and turns what the user can fix into one message with no traceback."""
    # Imports and tracing make millions of lasting objects, which Python would search for cycles
    # again and again, and once more on its way out.
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)
    try:
        main()
    except (UserError, OSError) as error:
        if isinstance(error, OSError) and error.errno in FULL_DISK:
            sys.exit(
                f"error: The disk or your quota is full, so {error.filename or 'a file'} was not "
                "written. Make room. The same command goes on from the finished work."
            )
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from the finished work.", file=sys.stderr)
        sys.exit(130)


def add_patient_options(parser: argparse.ArgumentParser) -> None:
    """How the commands that score new ROIs know whose they are."""
    parser.add_argument(
        "--ids-clash",
        "--ids_clash",
        action="store_true",
        help="these patients' ids only happen to equal training patients' ids",
    )
    parser.add_argument(
        "--patient-pattern",
        "--patient_pattern",
        metavar="REGEX",
        help="finds the patient in an image's path, such as '(P_[0-9]+)' (default: the run's own)",
    )


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """What `report` and `validate` share. An option that is not given is None."""
    parser.add_argument(
        "--reader",
        action="append",
        metavar="COLUMN",
        help="a radiologist's BI-RADS or other score, to compare with; may be repeated",
    )
    parser.add_argument(
        "--sensitivity",
        type=float,
        metavar="0.9",
        help="set the threshold to reach this sensitivity on the training patients",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="or call a mass malignant from this score up",
    )
    parser.add_argument(
        "--show",
        action="append",
        metavar="COLUMN",
        help="print this column's values even if they could be dates or paths; may be repeated",
    )
