"""Trains a logistic regression on character n-grams, words, bigrams and marker lists."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from mizan.language.dialect import compute_length_scale, extract_arabic_words, extract_bigrams
from mizan.language.models import extract_word_features
from training.corpus import read_bundled_lines, read_jsonl, save_model
from training.measure import report_dialect

LABELS = ["msa", "gulf", "egy", "lev", "maghrebi"]
MAX_NGRAM_SIZE = 4
INVERSE_REGULARIZATION = 0.2
MARKER_WEIGHT = 4
"""A marker list is one feature, scaled up so that regularization barely shrinks it."""
SOURCE_WEIGHT = {"arsarcasm": 0.3, "own": 3, "markers": 0.5, "tldr": 0.3}
"""Many of ArSarcasm's tweets have no feature of their labelled dialect."""
GENRES = {"arsarcasm": "genre:tweet", "shami": "genre:tweet", "tatoeba": "genre:exercise"}
"""Training-only features that absorb each genre's label prior, so that its words do not."""


class Example(NamedTuple):
    words: list[str]
    label: str
    source: str


def load_markers():
    """Map each marker's feature to the group of dialects that use it."""
    labels_by_feature = defaultdict(set)
    for line in read_bundled_lines("markers.txt"):
        labels, _, markers = line.partition(":")
        for marker in markers.split():
            spelling = " ".join(extract_arabic_words(marker.replace("_", " ")))
            # "And" before a very short word often spells another word.
            for form in (spelling, f"و{spelling}") if len(spelling) > 2 else (spelling,):
                labels_by_feature[form if " " in form else f"<{form}>"].update(labels.split())
    return {
        feature: "list:" + ",".join(sorted(labels)) for feature, labels in labels_by_feature.items()
    }


MARKERS = load_markers()


def load_examples(data_directory):
    labelled = [
        (row["text"], row["label"], row["source"])
        for row in read_jsonl(data_directory / "dialect.train.jsonl")
    ]
    for row in read_jsonl(data_directory / "rtl_prose.jsonl"):
        if row["source"] == "tldr-ar":
            labelled += [(part, "msa", "tldr") for part in re.split("[.:]", row["description"])[:3]]
    for line in read_bundled_lines("dialect.txt"):
        labelled += [
            (text, label, "own") for text, label in zip(line.split("|"), LABELS, strict=True)
        ]
    for feature, group in MARKERS.items():
        if " " not in feature:
            labelled += [
                (feature, label, "markers") for label in group.removeprefix("list:").split(",")
            ]
    examples = (
        Example(extract_arabic_words(text), label, source) for text, label, source in labelled
    )
    return [example for example in examples if example.words]


def vectorize_words(words):
    distinct = sorted(set(words))
    counts = Counter(
        feature for word in distinct for feature in extract_word_features(word, MAX_NGRAM_SIZE)
    )
    counts.update(sorted(extract_bigrams(words)))
    for feature in [feature for feature in counts if feature in MARKERS]:
        counts[MARKERS[feature]] += MARKER_WEIGHT
    return {
        feature: count * compute_length_scale(len(distinct)) for feature, count in counts.items()
    }


def fit_model(training_examples):
    vectorizer = DictVectorizer()
    inputs = vectorizer.fit_transform(
        vectorize_words(example.words)
        | ({GENRES[example.source]: 3} if example.source in GENRES else {})
        for example in training_examples
    )
    targets = np.array([LABELS.index(example.label) for example in training_examples])
    weights = np.array(
        [SOURCE_WEIGHT.get(example.source, 1) for example in training_examples], dtype=float
    )
    weights *= (weights.sum() / len(LABELS) / np.bincount(targets, weights))[targets]
    model = LogisticRegression(C=INVERSE_REGULARIZATION, max_iter=1000).fit(
        inputs, targets, weights
    )
    return vectorizer, model


def score_held_out_source(all_examples, source):
    """Return the scores and labels for `source`, from a model trained without it."""
    vectorizer, model = fit_model([example for example in all_examples if example.source != source])
    test_examples = [example for example in all_examples if example.source == source]
    inputs = vectorizer.transform(vectorize_words(example.words) for example in test_examples)
    return model.decision_function(inputs), np.array([LABELS.index(e.label) for e in test_examples])


def fit_calibration_factor(held_out):
    """Return the score multiplier that best calibrates confidence on the `held_out` corpora."""

    def compute_loss(factor):
        return -sum(
            log_softmax(scores * factor, axis=1)[np.arange(len(expected)), expected].mean()
            * SOURCE_WEIGHT.get(source, 1)
            for source, (scores, expected) in held_out.items()
        )

    return minimize_scalar(compute_loss, bounds=(0.1, 3), method="bounded").x


def train_model(data_directory):
    all_examples = load_examples(data_directory)
    held_out = {
        name: score_held_out_source(all_examples, name)
        for name in ("arsarcasm", "shami", "tatoeba")
    }
    factor = fit_calibration_factor(held_out)
    for name, (scores, expected) in held_out.items():
        confidence = softmax(scores * factor, axis=1).max(axis=1)
        report_dialect(f"{name} left out", expected, scores.argmax(axis=1), confidence)
    vectorizer, model = fit_model(all_examples)
    weights = dict(zip(vectorizer.feature_names_, model.coef_.T * factor, strict=True))
    group_weights = {name: weights.pop(name, 0) for name in {*MARKERS.values(), *GENRES.values()}}
    for feature, group in MARKERS.items():
        weights[feature] = (
            weights.get(feature, np.zeros(len(LABELS))) + group_weights[group] * MARKER_WEIGHT
        )
    bias = [round(value * factor, 3) for value in model.intercept_]
    save_model("dialect", {"longest": MAX_NGRAM_SIZE, "bias": bias}, LABELS, weights)
