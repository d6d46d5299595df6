"""The one exception that is the user's to fix."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Raised for bad input. Its message names the file, row or key, and the remedy.

    The commands print that message with no traceback.

    Example:
        >>> try:
        ...     mammojax.load_config("configs/quickstart.py", {"train.epoch": 8})
        ... except mammojax.UserError as error:
        ...     print("train.epochs" in str(error))
        True
    """


def unknown(kind: str, value: object, valid: Iterable[str]) -> UserError:
    """The error for a name that is not among `valid`, with the nearest one and the whole list."""
    names = list(valid)
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {value!r}.{hint} Valid: {', '.join(names)}.")
