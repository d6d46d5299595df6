"""Runs every benchmark: python -m benchmarks DATA WEIGHTS [--earlier FOLDER]

DATA is a folder with a manifest of 8-bit ROIs, and WEIGHTS is GoogLeNet's ONNX file. FOLDER is
a checkout of release 0.1.0, for the rows that compare with it.
"""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("data")
parser.add_argument("weights")
parser.add_argument("--earlier")
options = parser.parse_args()
earlier = ["--earlier", options.earlier] if options.earlier else []
failed = []
for module, *arguments in (
    ("studies", options.data, options.weights, *earlier),
    ("memorisation", options.data, options.weights),
    ("networks",),
    ("width",),
    ("loading", options.data),
    ("loading", options.data, "17000"),
    ("prepare",),
    ("predict", options.data, *earlier),
    ("studies", options.data, options.weights, "paper_size"),
):
    print(f"\n## {module}", flush=True)
    # The whole takes hours, so one failure must not cost the parts after it.
    if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments]).returncode:
        failed.append(module)
if failed:
    sys.exit(f"These failed: {', '.join(failed)}")
