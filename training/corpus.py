"""Reads training data, and writes models in the format that mizan.language.models loads."""

import json
import lzma
from pathlib import Path

from mizan.language.models import DATA_DIRECTORY, WEIGHT_UNIT

TEXT_DIRECTORY = Path(__file__).with_name("text")


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_bundled_lines(name):
    lines = (TEXT_DIRECTORY / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def save_model(name, settings, labels, weights):
    """Quantize, prune and write a model. `weights` maps each feature to one weight per label."""
    quantized = {
        feature: [round(weight * WEIGHT_UNIT) for weight in values]
        for feature, values in sorted(weights.items())
    }
    pruned = {
        feature: values for feature, values in quantized.items() if max(map(abs, values)) >= 10
    }
    model = {
        "settings": settings,
        "labels": labels,
        "features": list(pruned),
        "weights": list(zip(*pruned.values(), strict=True)),
    }
    compressed = lzma.compress(json.dumps(model, ensure_ascii=False, separators=",:").encode())
    (DATA_DIRECTORY / f"{name}.json.xz").write_bytes(compressed)
    print(f"{name}: {len(pruned):,} features, {len(compressed) // 1000} KB")
