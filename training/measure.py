"""Evaluates the installed models on held-out data."""

import timeit

import numpy as np
from sklearn.metrics import f1_score, precision_score, recall_score

from mizan import language
from mizan.language.dialect import MIN_DIALECT_CONFIDENCE
from training.corpus import read_jsonl


def report_dialect(title, expected, predicted, confidence):
    is_correct, is_confident = (
        np.array(expected) == np.array(predicted),
        np.array(confidence) >= MIN_DIALECT_CONFIDENCE,
    )
    f1 = f1_score(expected, predicted, labels=sorted(set(expected)), average="macro")
    print(
        f"Dialect, {title}: macro-F1 {f1:.2f}; {is_confident.mean():.0%} of answers are sure, "
        f"and {is_correct[is_confident].mean():.0%} of those are right"
    )


def report_median_time(title, function, texts):
    function(texts[0])
    times = [timeit.timeit(lambda text=text: function(text), number=1) for text in texts[1:]]
    print(f"{title}: median {np.median(times) * 1e6:.1f} µs")


def evaluate_models(data_directory):
    requests = read_jsonl(data_directory / "dialect.eval.jsonl")
    texts = [row["text"] for row in requests]
    report_median_time("Script check", lambda text: language.in_script(text, "ar"), texts)
    report_median_time("Dialect guess", language.detect_dialect, texts)
    labels, confidence = zip(*map(language.detect_dialect, texts), strict=True)
    report_dialect("dialect.eval", [row["label"] for row in requests], labels, confidence)

    posts = read_jsonl(data_directory / "arabizi.eval.jsonl")
    report_median_time("Arabizi guess", language.is_arabizi, [row["text"] for row in posts])
    label_lists = (
        [row["label"] == "arabizi" for row in posts],
        [language.is_arabizi(row["text"]) for row in posts],
    )
    precision, recall = precision_score(*label_lists), recall_score(*label_lists)
    print(f"Arabizi: precision {precision:.3f}, recall {recall:.3f}")

    words = read_jsonl(data_directory / "roots.jsonl")
    report_median_time("Analysis", language.analyze, [row["word"] for row in words])
    is_correct = [language.analyze(row["word"]).root == row["root"] for row in words]
    print(f"Roots: {np.mean(is_correct):.2f}")
