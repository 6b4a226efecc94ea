"""Reference implementations of the statistics in NumPy and SciPy."""

import numpy as np
from scipy import stats

BASE = np.array([1, 2, 3, 4, 3, 4, 5, 6])[:, None]
BASE_GROUPS = np.repeat([0, 1], 4)
BASE_T = -2.190890


def preprocess_traces(traces, order):
    traces = traces.astype(float)
    if order == 1:
        return traces
    centred = traces - traces.mean(0)
    return centred**2 if order == 2 else (centred / centred.std(0)) ** order


def compute_welch_test(traces, groups, order=1):
    first, second = (preprocess_traces(traces[groups == g], order) for g in (0, 1))
    return stats.ttest_ind(first, second, equal_var=False)


def compute_snr(traces, labels):
    traces = traces.astype(float)
    means = np.zeros_like(traces)
    for label in np.unique(labels):
        means[labels == label] = traces[labels == label].mean(0)
    return means.var(0) / (traces - means).var(0)


def compute_cmi(column, labels, factor=1.0, steps_per_bandwidth=40):
    """Return the mutual information in bits, by integrating the kernel densities on a fine grid."""
    column = column.astype(float)
    bandwidth = factor * 1.06 * column.std(ddof=1) * len(column) ** -0.2
    step = bandwidth / steps_per_bandwidth
    offsets = np.arange(-steps_per_bandwidth, steps_per_bandwidth + 2)
    points = np.floor(column / step).astype(int)[:, None] + offsets
    kernel = 0.75 * np.maximum(0, 1 - ((points * step - column[:, None]) / bandwidth) ** 2)
    _, grid_indices = np.unique(points, return_inverse=True)
    _, classes = np.unique(labels, return_inverse=True)
    joint = np.zeros((grid_indices.max() + 1, classes.max() + 1))
    np.add.at(joint, (grid_indices.reshape(points.shape), classes[:, None]), kernel)
    joint /= joint.sum()
    independent = np.outer(joint.sum(1), joint.sum(0))
    is_nonzero = joint > 0
    return np.sum(joint[is_nonzero] * np.log2(joint[is_nonzero] / independent[is_nonzero]))


def compute_contingency_table(column, labels):
    return stats.contingency.crosstab(labels, column).count
