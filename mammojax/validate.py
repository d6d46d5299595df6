"""Reports how finished models do on new labelled data. For research: not a medical device."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mammojax.allocator import reused_memory
from mammojax.command import add_patient_options, add_report_options, run_command
from mammojax.errors import UserError


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m mammojax.validate",
        usage="%(prog)s WORKDIR DATA --out=DIR [options]\n"
        "       %(prog)s --scores=FILE --out=DIR [options]",
        description=__doc__,
        epilog="Give several WORKDIRs, --trial or --scores to compare models, and several DATA "
        "for several hospitals.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "paths", nargs="*", metavar="WORKDIR DATA", help="a finished run, and labelled ROIs"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the report")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--scores",
        **repeated,
        metavar="FILE",
        help="a table of any model's roi,patient,label,score",
    )
    parser.add_argument(
        "--trial", **repeated, metavar="NAME", help="which trial, if the run has several"
    )
    parser.add_argument("--config", metavar="FILE", help="the config with your own network or head")
    add_patient_options(parser)
    add_report_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    paths = [Path(path).expanduser() for path in arguments.paths]
    runs = 1 + sum((path / "replicas.csv").is_file() for path in paths[1:-1])
    if len(paths) == 1:
        raise UserError(f"Give DATA after {paths[0]}. A table of scores goes in --scores=FILE.")

    from mammojax.inference.validation import validate_models

    summary = validate_models(
        paths[:runs],
        paths[runs:],
        out=arguments.out,
        scores=arguments.scores,
        trials=arguments.trial,
        readers=arguments.reader or (),
        sensitivity=arguments.sensitivity,
        threshold=arguments.threshold,
        ids_clash=arguments.ids_clash,
        patient_pattern=arguments.patient_pattern,
        config=arguments.config,
        show=arguments.show or (),
    )
    _print(summary)
    print(f"Report: {arguments.out.expanduser() / 'report.html'}")


def _print(summary: dict[str, Any]) -> None:
    from mammojax.figures.printing import print_readers, printed
    from mammojax.terminal import print_table

    cases = summary["validation"]
    title = "Validation on {rois:,} ROIs of {patients:,} patients".format(**cases)
    rates = "sensitivity", "specificity"
    rows = [
        (
            t["name"],
            printed(t["auc_mean"], t["auc_ci"]),
            printed(t["threshold"]),
            *(printed(t[rate], t[f"{rate}_ci"]) for rate in rates),
        )
        for t in summary["trials"]
    ]
    header = "Model", "AUC (95% interval)", "Threshold", "Sensitivity", "Specificity"
    print_table(
        title + " (synthetic phantoms were trained on or scored)" * summary["synthetic"],
        header,
        rows,
    )
    for trial in summary["trials"]:
        print(f"The threshold of {trial['name']} was {trial['threshold_origin']}.")
    for reason, count in cases["left_out"].items():
        print(f"Left out: {count:,} ROIs {reason}.")
    print_readers(summary)


if __name__ == "__main__":
    with reused_memory():
        run_command(main)
