import os
from pathlib import Path

import pytest

# Set before JAX starts. Commands that tests launch inherit them.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_NUMPY_DTYPE_PROMOTION", "strict")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # processes share a GPU
os.environ.pop("MAMMOJAX_DATA", None)
# Some machines set years, to mean no limit. Beyond 24 days, the hub's client can overflow.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"


def pytest_configure(config):
    """Most tests would spend longer in the compiler than in its code, so it optimises less.

    `-m full` and an `XLA_FLAGS` of your own, even an empty one, get the compiler that users have.
    """
    flags = ["gpu_deterministic_ops=true", "gpu_autotune_level=0"]  # tests compare bits
    if config.option.markexpr != "full":
        flags += ["backend_optimization_level=0", "cpu_parallel_codegen_split_count=1"]
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in flags))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's own caches."""
    os.environ["MAMMOJAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and weights."""
    folder = os.environ.get("MAMMOJAX_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data or weights: set MAMMOJAX_SHARED to their folder")
    return Path(folder).absolute()


@pytest.fixture(scope="module", autouse=True)
def undrawn_figures(request):
    """Drawing is a third of a small run, so tests of runs build their figures and save blanks.

    `-m full` draws the shipped studies' figures. Those of tests/figures are always drawn.
    """
    with pytest.MonkeyPatch.context() as patch:
        path = request.path
        drawn = path.stem == "test_shipped" and request.config.option.markexpr == "full"
        if not drawn and (path.stem == "test_docs" or path.parent.name in ("study", "training")):
            figure = "matplotlib.figure.Figure"
            patch.setattr(f"{figure}.get_layout_engine", lambda self: None)
            patch.setattr(f"{figure}.savefig", lambda self, file, **_: Path(file).write_text("-"))
        yield
