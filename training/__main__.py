"""Trains and evaluates the models in mizan/language/data.

    python -m training DATA_DIRECTORY [--measure-only]

docs/language.md lists the files that the directory must contain.
"""

import argparse
from pathlib import Path

from training import arabizi, dialect, directives
from training.measure import evaluate_models

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--measure-only", action="store_true")
options = parser.parse_args()
if not options.measure_only:
    dialect.train_model(options.data)
    arabizi.train_model(options.data)
    directives.train_model(options.data)
evaluate_models(options.data)
