"""Summaries and paired tests over the rows of an evaluation."""

from collections import defaultdict
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..quality.tables import Rows
from .image_contrasts import UNKNOWN_CONTRAST

GROUND_TRUTH_LABEL = "ground truth"
THICK_SLICES_LABEL = "thick slices"
TESTED_METRICS = ("psnr", "ssim", "sharpness", "entropy", "wavelet_low")
_AVERAGED_METRICS = ("gain", "inner", *TESTED_METRICS, "slice_error", "seconds", "model_mb")


class Condition(NamedTuple):
    """The values that rows must share to be pooled."""

    image_contrast: str
    protocol: str

    def describe(self) -> str:
        """Return the title of a chart."""
        return self.protocol if self.image_contrast == UNKNOWN_CONTRAST else f"{self.image_contrast}, {self.protocol}"


def group_by_condition(rows: Rows) -> dict[Condition, list[Any]]:
    """Return `rows` grouped by image contrast, then by protocol, each in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[Condition(row.get("image_contrast", UNKNOWN_CONTRAST), row["protocol"])].append(row)
    contrasts = [condition.image_contrast for condition in groups]
    return dict(sorted(groups.items(), key=lambda item: contrasts.index(item[0].image_contrast)))


def group_rows(rows: Rows, key: str) -> dict[str, list[Any]]:
    """Return `rows` grouped by their value of `key`, in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def summarize_metrics(rows: Rows) -> list[dict[str, Any]]:
    """Return the mean of each metric over volumes, for each condition and method."""
    return [
        {"protocol": condition.protocol, "method": method, "image_contrast": condition.image_contrast}
        | {"volumes": len(group)}
        | {key: float(np.mean([row[key] for row in group])) for key in _AVERAGED_METRICS if key in group[0]}
        for condition, condition_rows in group_by_condition(rows).items()
        for method, group in group_rows(condition_rows, "method").items()
    ]


def run_paired_tests(rows: Rows) -> list[dict[str, Any]]:
    """Run a paired t-test on the logarithm of each metric, for each condition and pair of methods.

    A subject counts once, however many scans it has. `p_adjusted` is corrected by Benjamini-Yekutieli.
    """
    tests = []
    for condition, condition_rows in group_by_condition(rows).items():
        methods = {
            name: group for name, group in group_rows(condition_rows, "method").items() if name != GROUND_TRUTH_LABEL
        }
        for metric in (key for key in TESTED_METRICS if key in condition_rows[-1]):
            log_means = {name: _compute_subject_log_means(group, metric) for name, group in methods.items()}
            for first, second in combinations(log_means, 2):
                differences = log_means[second] - log_means[first]
                if len(differences) > 1 and np.isfinite(differences).all() and np.ptp(differences):
                    test = stats.ttest_rel(log_means[second], log_means[first])
                    low, high = np.exp(test.confidence_interval())
                    labels = {"protocol": condition.protocol, "metric": metric, "method": second, "against": first}
                    estimates = {
                        "ratio": np.exp(differences.mean()),
                        "low": low,
                        "high": high,
                        "t": test.statistic,
                        "p": test.pvalue,
                    }
                    tests.append(
                        labels
                        | {"image_contrast": condition.image_contrast, "subjects": len(differences)}
                        | {key: float(value) for key, value in estimates.items()}
                    )
    adjusted = stats.false_discovery_control([test["p"] for test in tests], method="by") if tests else []
    return [test | {"p_adjusted": float(p)} for test, p in zip(tests, adjusted, strict=True)]


def _compute_subject_log_means(rows: Rows, metric: str) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.array(
            [np.log([row[metric] for row in scans]).mean() for scans in group_rows(rows, "subject").values()]
        )
