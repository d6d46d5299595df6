"""Runs every benchmark: python -m benchmarks DATA WEIGHTS

DATA is a folder with a manifest of 8-bit ROIs, and WEIGHTS is GoogLeNet's ONNX file.
"""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("data")
parser.add_argument("weights")
options = parser.parse_args()
for module, *arguments in (
    ("studies", options.data, options.weights),
    ("networks",),
    ("width",),
    ("loading", options.data),
    ("prepare",),
):
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)
