"""Patients from images' paths: applying the user's pattern, and proposing one."""

import re
import shlex
from collections.abc import Sequence

from mammojax.errors import UserError

ONE_EACH = "(.+)"  # The whole path, so every image is a patient.
_USUAL = (
    r"([^/\d]*\d+)[^/]*$",  # The name, up to the end of its first number.
    r"([^/_]+)_[^/]*$",  # Its first field.
    r"[^/_]+_([^/_]+)_[^/]*$",  # Its second.
    r"([^/]+)/[^/]+$",  # Its folder.
    r"([^/]+)/[^/]+/[^/]+$",
)


def compile_pattern(pattern: str, option: str) -> re.Pattern[str]:
    """`option` is how the user gave the pattern, for messages."""
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UserError(f"{option} {pattern} is no regular expression: {error}.") from error
    if not compiled.groups:
        raise UserError(
            f"{option} {pattern} has no group. Put parentheses around the part that is the patient."
        )
    return compiled


def find_patient(path: str, pattern: re.Pattern[str]) -> str:
    """The first group in a path, or else in its last part so that `^` works; empty if neither."""
    match = pattern.search(path) or pattern.search(path.rpartition("/")[2])
    return (match[1] or "").strip() if match else ""


def patients_from_paths(paths: Sequence[str], pattern: str, option: str) -> list[str]:
    """Each path's patient.

    >>> patients_from_paths(["benign/p7_cc.png"], "(p[0-9]+)_", "--patient-pattern")
    ['p7']
    """
    compiled = compile_pattern(pattern, option)
    patients = [find_patient(path, compiled) for path in paths]
    if missed := sorted({path for path, found in zip(paths, patients, strict=True) if not found}):
        raise UserError(
            f"{option} {pattern} finds no patient in {len(missed):,} of {len(set(paths)):,} "
            f"images' paths, such as {missed[0]}. {pattern_advice(paths, option)}"
        )
    return patients


def pattern_advice(paths: Sequence[str], option: str) -> str:
    """Some of the paths, and a pattern that fits them all if there is one."""
    names = sorted(set(paths))
    shown = list(dict.fromkeys(names[i] for i in (0, min(1, len(names) - 1), len(names) // 2, -1)))
    last_resort = f"Only if no two images are of one person, pass {option}={shlex.quote(ONE_EACH)}."
    fitting = {}
    for pattern in map(re.compile, _USUAL):
        patients = {find_patient(name, pattern) for name in names}
        if len(patients) > 1 and all(re.search(r"\d", patient) for patient in patients):
            fitting[pattern] = len(patients)
    if not fitting:
        return (
            f"The images are named like {', '.join(shown)}. Pass {option}=REGEX, whose first "
            f"group is the part of that path which names the patient. {last_resort}"
        )
    # A patient has a few images: patterns that group none, or dozens, are the less likely.
    best = min(fitting, key=lambda pattern: not 1 < len(names) / fitting[pattern] <= 20)
    examples = "".join(f"  {find_patient(name, best)} from {name}\n" for name in shown)
    return (
        f"This option finds {fitting[best]:,} patients in the {len(names):,} paths:\n\n"
        f"  {option}={shlex.quote(best.pattern)}\n\nFor example:\n{examples}\n"
        f"If those are the patients, add it to the command. {last_resort}"
    )
