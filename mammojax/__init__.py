"""Transfer learning and memorisation studies on mammographic masses.

Each function is imported when first used, so importing the package is quick and changes nothing.
"""

import importlib
from typing import Any

# In the order of docs/reference.md, whose examples build on each other.
_HOMES = {
    "write_phantoms": "data.phantoms",
    "read_rois": "data.rois",
    "prepare_rois": "preparation.runner",
    "export_tfds": "data.tfds",
    "default_config": "config",
    "load_config": "config",
    "grid": "config",
    "Network": "models.own",
    "estimate_study": "study.runner",
    "run_study": "study.runner",
    "convert_weights": "models.weights.pretrained",
    "load_results": "results",
    "write_report": "figures.report",
    "describe_checkpoints": "study.inspection",
    "load_model": "inference.ensemble",
    "score_rois": "inference.scoring",
    "validate_models": "inference.validation",
    "export_model": "inference.export",
    "UserError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mammojax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mammojax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
