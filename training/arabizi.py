"""Trains two logistic regressions: one scores a word, and one combines a text's word scores."""

import random
import zlib
from collections import Counter

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from mizan.language.arabizi import aggregate_word_scores, extract_latin_words
from mizan.language.models import extract_word_features
from training.corpus import read_bundled_lines, read_jsonl, save_model

MAX_NGRAM_SIZE = 4
BUNDLED_WEIGHT = 4
FOLD_COUNT = 4
MIN_LOG_ODDS = 1.0
"""The log-odds that a text must exceed. Positive, because a false positive refuses a call."""


def load_examples(data_directory):
    """Return each text's words, whether it is Arabizi, and its sample weight."""
    labelled = [
        (row["text"], row["label"] == "arabizi", 1)
        for row in read_jsonl(data_directory / "arabizi.train.jsonl")
    ]
    for name, label in (("arabizi.txt", True), ("latin.txt", False)):
        labelled += [(line, label, BUNDLED_WEIGHT) for line in read_bundled_lines(name)]
    labelled += [
        ((row["description"] or "")[:200], False, 0.3)
        for row in read_jsonl(data_directory / "descriptors.jsonl")
    ]
    return [
        (words, label, weight)
        for text, label, weight in labelled
        if (words := extract_latin_words(text))
    ]


def vectorize_word(word):
    return Counter(extract_word_features(word, MAX_NGRAM_SIZE))


def fit_words(training_examples, names):
    word_weights = Counter({(name, False): 0.05 for name in names})
    for words, label, weight in training_examples:
        for word in words:
            word_weights[word, label] += weight
    vectorizer = DictVectorizer()
    inputs = vectorizer.fit_transform(vectorize_word(word) for word, _ in word_weights)
    labels, weights = (
        np.array([label for _, label in word_weights]),
        np.sqrt(list(word_weights.values())),
    )
    weights[labels] *= weights[~labels].sum() / weights[labels].sum()
    return vectorizer, LogisticRegression(C=0.3, max_iter=1000).fit(inputs, labels, weights)


def fit_texts(all_examples, names):
    """Fit the text model on out-of-fold word scores."""
    inputs, labels, weights, rng = [], [], [], random.Random(0)
    folds = [zlib.crc32(" ".join(words).encode()) % FOLD_COUNT for words, _, _ in all_examples]
    for fold in range(FOLD_COUNT):
        parts = [
            [e for e, f in zip(all_examples, folds, strict=True) if (f == fold) is is_held_out]
            for is_held_out in (False, True)
        ]
        vectorizer, model = fit_words(parts[0], names)
        vocabulary = sorted({word for words, _, _ in parts[1] for word in words})
        scores = model.decision_function(vectorizer.transform(map(vectorize_word, vocabulary)))
        score = dict(zip(vocabulary, scores, strict=True))
        foreign = [words for words, label, weight in parts[1] if not label and weight >= 1]
        for words, label, weight in parts[1]:
            mixed = [words + rng.choice(foreign)] if label and len(words) > 2 else []
            for text in (words, *mixed):
                inputs.append(aggregate_word_scores([score[word] for word in text]))
                labels.append(label)
                weights.append(weight * (1 if text is words else 0.3))
    return LogisticRegression().fit(inputs, labels, weights)


def train_model(data_directory):
    all_examples = load_examples(data_directory)
    names = sorted({row["latin"] for row in read_jsonl(data_directory / "names.jsonl")})
    vectorizer, word_model = fit_words(all_examples, names)
    text_model = fit_texts(all_examples, names)
    settings = {
        "longest": MAX_NGRAM_SIZE,
        "bias": round(word_model.intercept_[0], 3),
        "evidence": [round(weight, 3) for weight in text_model.coef_[0]],
        "threshold": round(MIN_LOG_ODDS - text_model.intercept_[0], 3),
    }
    weights = dict(zip(vectorizer.feature_names_, word_model.coef_.T, strict=True))
    save_model("arabizi", settings, ["arabizi"], weights)
