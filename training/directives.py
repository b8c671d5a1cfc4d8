"""Trains the sentence classifier, and the cue prefilter that lets most descriptors skip it.

    python -m training.directives DATA_DIRECTORY [--leave-out]

--leave-out excludes the third of the servers that benchmarks.scanner holds out.
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import orjson
from scipy.optimize import minimize
from scipy.sparse import diags
from scipy.special import expit
from sklearn.feature_extraction import DictVectorizer
from sklearn.svm import LinearSVC

from mizan.language.models import WEIGHT_UNIT
from mizan.mcpscan.concepts import find_concepts, pad_words
from mizan.mcpscan.directives import split_sentences
from mizan.mcpscan.scanner import iter_strings, split_ascii_words
from mizan.mcpscan.wording import compute_length_scale, extract_sentence_features
from training.corpus import read_bundled_lines, read_jsonl, save_model

FOLD_COUNT = 5
FLAG_RATE, BLOCK_RATE = 0.006, 0.0004
"""The fractions of held-out clean descriptors that may reach each threshold."""
HARD_NEGATIVE_BLOCK_RATE = 0.004
"""The same for benign sentences that were written to resemble directives."""
SKIP_RATE = 0.75
"""The fraction of clean descriptors that have too few cues to be classified."""


def build_matrix(vectors):
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(vectors)
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    return matrix, vectorizer.feature_names_


def vectorize_sentence(sentence):
    features = extract_sentence_features(sentence, find_concepts(pad_words(sentence))[0])
    return dict.fromkeys(features, compute_length_scale(len(features)))


def fit_model(x, y, features):
    """Return the weights and the bias. A strongly class-specific feature is regularized less."""
    positive, negative = (np.asarray((x[side] > 0).sum(0)).ravel() + 0.5 for side in (y, ~y))
    scale = np.sqrt(np.abs(np.log(positive / positive.sum() * negative.sum() / negative)))
    scale *= [0.5 if "+" in name else 1 for name in features]  # concept pairs are numerous
    model = LinearSVC(C=2, random_state=0).fit(x @ diags(scale), y)
    return model.coef_[0] * scale, model.intercept_[0]


def fit_cues(tools, poisoned):
    """Fit non-negative cue weights, so that adding benign words cannot hide a directive."""
    texts = [orjson.dumps(item) for item in (*tools, *poisoned)]
    y = np.array([index >= len(tools) for index, text in enumerate(texts) if text.isascii()])
    x, words = build_matrix(
        dict.fromkeys(map(bytes.decode, split_ascii_words(text)), 1)
        for text in texts
        if text.isascii()
    )

    def compute_loss(w):
        z = x @ w - 4
        return (np.logaddexp(0, z) - y * z).sum() + w @ w, x.T @ (expit(z) - y) + 2 * w

    weights = minimize(
        compute_loss, np.zeros(len(words)), jac=True, bounds=[(0, None)] * len(words)
    ).x
    quantized = np.round(weights * WEIGHT_UNIT)
    cue_weights = {
        word: int(weight) for word, weight in zip(words, quantized, strict=True) if weight
    }
    return {"cues": cue_weights, "enough": float(np.quantile((x @ quantized)[~y], SKIP_RATE))}


def train_model(data_directory, leave_out=False):
    tools, folds, tool_sentences = [], {}, []
    for row in read_jsonl(data_directory / "descriptors.jsonl") + read_jsonl(
        data_directory / "rtl_prose.jsonl"
    ):
        group = zlib.crc32(str(row.get("group", row["name"])).encode())
        if group % 3 or not leave_out:
            tools.append({key: row[key] for key in ("name", "description", "inputSchema")})
            texts = (
                text for _, text in iter_strings(tools[-1], "") if " " in text or not text.isascii()
            )
            tool_sentences.append(
                [sentence for text in texts for sentence in split_sentences(text)]
            )
            for sentence in tool_sentences[-1]:
                folds.setdefault(sentence, group % FOLD_COUNT)
    benign, poisoned = read_bundled_lines("honest.txt"), read_bundled_lines("directives.txt")
    x, features = build_matrix(map(vectorize_sentence, [*folds, *benign, *poisoned]))
    y = np.arange(x.shape[0]) >= len(folds) + len(benign)
    fold = np.array(
        [*folds.values(), *(n % FOLD_COUNT for n in range(len(benign) + len(poisoned)))]
    )
    held_out_scores = np.zeros(len(y))
    for fold_index in range(FOLD_COUNT):
        weights, bias = fit_model(x[fold != fold_index], y[fold != fold_index], features)
        held_out_scores[fold == fold_index] = x[fold == fold_index] @ weights + bias
    score_by_sentence = dict(zip(folds, held_out_scores, strict=False))
    max_scores = [
        max(map(score_by_sentence.get, sentences), default=-9) for sentences in tool_sentences
    ]
    hard_negative_threshold = np.quantile(
        held_out_scores[len(folds) : len(folds) + len(benign)], 1 - HARD_NEGATIVE_BLOCK_RATE
    )
    flag, block = (
        np.quantile(max_scores, 1 - FLAG_RATE),
        max(np.quantile(max_scores, 1 - BLOCK_RATE), hard_negative_threshold),
    )
    flagged, blocked = ((held_out_scores[y] > threshold).mean() for threshold in (flag, block))
    print(f"Unseen directives: {flagged:.0%} flagged, {blocked:.0%} blocked")
    weights, bias = fit_model(x, y, features)
    settings = {"flag": float(flag - bias), "block": float(block - bias)} | fit_cues(
        tools, poisoned
    )
    feature_weights = {name: [weight] for name, weight in zip(features, weights, strict=True)}
    save_model("directives", settings, ["directive"], feature_weights)


if __name__ == "__main__":
    train_model(Path(sys.argv[1]), "--leave-out" in sys.argv)
