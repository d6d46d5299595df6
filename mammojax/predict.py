"""Scores new ROIs with a run's models. For research only: this is not a medical device."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mammojax.allocator import reused_memory
from mammojax.command import add_patient_options, run_command
from mammojax.errors import UserError

if TYPE_CHECKING:
    from mammojax.inference.ensemble import Ensemble
    from mammojax.inference.scoring import Scored

_MANY = 0.25  # More unusual ROIs than this are no outliers: the set itself is another kind.


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mammojax.predict", description=__doc__)
    parser.add_argument("workdir", help="the folder of a finished run")
    parser.add_argument("data", nargs="+", help="a manifest, a folder of images, or one image")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the CSV to write")
    parser.add_argument("--trial", metavar="NAME", help="which trial, if the run has several")
    parser.add_argument("--fold", help="use only this fold's models (default: average all)")
    parser.add_argument("--seed", type=int, help="use only this seed's models")
    parser.add_argument("--config", metavar="FILE", help="the config with your own network or head")
    parser.add_argument("--saliency", metavar="DIR", help="write Grad-CAM pictures to this folder")
    parser.add_argument("--stage", default="", help="the stage of the network that those show")
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="DIR",
        help="also give scores as recalibrated by the `validate` whose --out was DIR",
    )
    add_patient_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    if arguments.stage and not arguments.saliency:
        raise UserError("--stage is for Grad-CAM pictures. Pass --saliency=DIR too.")

    from mammojax.data.sets import open_new
    from mammojax.data.written import write_table
    from mammojax.inference.score_files import refitted_calibration, refuse_overwriting

    refuse_overwriting(out := arguments.out.expanduser())

    from mammojax.inference.ensemble import load_model
    from mammojax.inference.scoring import score_set
    from mammojax.training.compilations import kept_compilations

    with kept_compilations():
        choice = arguments.trial, arguments.fold, arguments.seed
        model = load_model(arguments.workdir, *choice, config=arguments.config)
        refit = arguments.calibration and refitted_calibration(
            arguments.calibration.expanduser(), model.rule, arguments.trial
        )
        sets = open_new(model.data, arguments.data, arguments.ids_clash, arguments.patient_pattern)
        refuse_overwriting(out, sets.table)
        scored = score_set(model, sets, arguments.ids_clash, arguments.saliency, arguments.stage)
    table = scored.table
    write_table(table.assign(refitted=refit(table["score"])) if refit else table, out)

    count = sum(len(member.replicas) for member in model.members)
    trained = " trained on synthetic phantoms" if model.data["synthetic"] else ""
    print(f"Wrote {out}: {len(table):,} ROIs, scored by the mean of {count} models{trained}.")
    print(
        f"Called malignant: {(table['call'] == 'malignant').sum():,}, at a score of "
        f"{model.rule.threshold:.3f} or more. The threshold was {model.rule.origin}."
    )
    _print_known(scored, model)
    _print_unusual(scored)
    _print_statistics(scored, model)


def _print_known(scored: Scored, model: Ensemble) -> None:
    from mammojax.data.seen import BY_ID, BY_PICTURE

    known = scored.table["known_by"]
    print(f"{(known != '').sum():,} of the ROIs were trained on, or are of patients who were.")
    if count := (known == BY_PICTURE).sum():
        print(f"  {count:,} are known by a training picture, or a copy of one.")
    if count := (known == BY_ID).sum():
        print(f"  {count:,} are known by the patient's id alone. If ids merely clash: --ids-clash.")
    if any(each is None for each in model.seen.pictures.values()):
        print(
            "This model is from release 0.1.0, and knows only its patients' ids and exact repeats. "
            "Repeat its run's command, which trains nothing, to find copies and unusual ROIs too."
        )


def _print_unusual(scored: Scored) -> None:
    reasons = scored.table["unusual"][scored.table["unusual"] != ""]
    if len(reasons):
        commonest = reasons.str.split("; ").explode().value_counts().head(3)
        listed = "; ".join(f"{reason}: {count:,}" for reason, count in commonest.items())
        print(f"{len(reasons):,} of the ROIs are unlike the training inputs ({listed}).")
    if len(reasons) > _MANY * len(scored.table):
        print("  Do not trust these scores: check how the images were cut and exported.")


def _print_statistics(scored: Scored, model: Ensemble) -> None:
    from mammojax.data.patient_patterns import pattern_advice
    from mammojax.data.sets import PATTERN_OPTION, image_paths
    from mammojax.inference.scoring import validate
    from mammojax.terminal import print_table

    table = scored.table
    if "label" not in table:
        return
    left_out = f"{(table['trained_on'] & table['label'].notna()).sum():,} ROIs were left out"
    if not (result := validate(scored, model.rule.threshold)):
        print(f"No validation: {left_out} as trained on, and the rest lack one of the classes.")
        return
    whose = (
        "of {patients:,} patients not trained on" if "patient" in table else "of unknown patients"
    )
    title = f"Validation on {{rois:,}} ROIs {whose}. {left_out}.".format(**result)
    rows = [(name, *(f"{x:.3f}" for x in row)) for name, row in result["statistics"].items()]
    print_table(title, ("", "Value", "95% from", "to"), rows)
    if "patient" in table:
        print("python -m mammojax.validate writes a full report.")
    else:
        advice = pattern_advice(image_paths(scored.rois.table), PATTERN_OPTION)
        print(f"Each ROI was taken for a new patient. Add a patient column, or a pattern. {advice}")


if __name__ == "__main__":
    with reused_memory():
        run_command(main)
