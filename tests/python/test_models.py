"""LDA, regression LDA and perceived information, against SciPy and closed forms."""

import pickle

import leakgauge as lg
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import eigh
from scipy.special import log_softmax
from scipy.stats import norm, ttest_1samp


def unpack_bits(values, bit_count):
    return (np.asarray(values, np.int64)[..., None] >> np.arange(bit_count) & 1).astype(float)


def simulate_traces(rng, labels, bit_count, sample_count, amplitude=10):
    noise = rng.normal(size=(len(labels), sample_count)) @ rng.normal(
        0, 8, (sample_count, sample_count)
    )
    noise += rng.normal(0, 3, noise.shape)
    signal = unpack_bits(labels, bit_count).reshape(len(labels), -1)
    return 500 + noise + signal @ rng.normal(0, amplitude, (signal.shape[1], sample_count)) / 8


def compute_reference(traces, design, class_design, dimension_count, scored):
    """Return log-posteriors of Gaussian classes whose means are a regression on `design`."""
    coefficients = np.linalg.lstsq(design, traces, rcond=None)[0]
    fitted = design @ coefficients
    noise = (traces - fitted).T @ (traces - fitted) / (len(traces) - design.shape[1])
    projection = eigh(np.atleast_2d(np.cov(fitted.T)), noise)[1][:, -dimension_count:]
    differences = (scored @ projection)[:, None] - class_design @ coefficients @ projection
    return log_softmax(-(differences**2).sum(2) / 2, axis=1)


@pytest.mark.parametrize("seed", range(8))
def test_lda_matches_reference_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    class_count, variable_count = int(rng.choice([2, 9, 16, 100, 256])), rng.integers(1, 11)
    pois = [rng.choice(40, rng.integers(3, 30), replace=False) for _ in range(variable_count)]
    dimension_count = min(int(rng.integers(1, 4)), class_count - 1)
    labels = rng.integers(0, class_count, (5003, variable_count))
    traces = simulate_traces(rng, labels, 8, 40).astype(["i2", "f4", ">f8", "i4"][seed % 4])
    lda = lg.Lda(classes=class_count, pois=pois, dims=dimension_count).update(traces, labels)
    actual = lda.result().predict_log_proba(traces[:50])
    for variable, samples in enumerate(pois):
        selected, identity = traces[:, samples].astype(float), np.eye(class_count)
        expected = compute_reference(
            selected, identity[labels[:, variable]], identity, dimension_count, selected[:50]
        )
        np.testing.assert_allclose(actual[:, variable], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("bit_count", "dimension_count"), [(1, 1), (3, 2), (8, 3), (13, 4)])
def test_rlda_matches_reference(bit_count, dimension_count):
    rng = np.random.default_rng(bit_count)
    labels = rng.integers(0, 2**bit_count, 3000)
    traces = simulate_traces(rng, labels, bit_count, 20)
    model = lg.Rlda(bits=bit_count, dims=dimension_count).update(traces, labels).result()
    class_design = np.c_[np.ones(2**bit_count), unpack_bits(np.arange(2**bit_count), bit_count)]
    expected = compute_reference(
        traces, class_design[labels], class_design, dimension_count, traces[:20]
    )
    np.testing.assert_allclose(
        model.predict_log_proba(traces[:20])[:, 0], expected, rtol=1e-4, atol=1e-4
    )
    chosen = model.predict_log_proba(traces[:20], classes=labels[:20, None])
    np.testing.assert_allclose(chosen[:, 0, 0], expected[np.arange(20), labels[:20]], atol=1e-4)


def test_rlda_normalises_chosen_classes_of_32_bits():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2**32, 20000, np.uint32)
    weights = unpack_bits(labels, 32).sum(1)
    traces = (weights + rng.normal(size=20000))[:, None]
    model = lg.Rlda(bits=32).update(traces, labels).result()
    posteriors = model.predict_log_proba(traces, classes=labels[:, None])
    assert 32 + posteriors.mean() / np.log(2) == pytest.approx(np.log2(1 + 8) / 2, abs=0.03)
    with pytest.raises(ValueError, match="select some with classes="):
        model.predict_log_proba(traces[:1])


@pytest.mark.parametrize(
    "create", [lambda: lg.Lda(16, [[0, 5, 2], [3, 4]], 2), lambda: lg.Rlda(4, 2)]
)
def test_merged_and_pickled_batches_match_one_update(create):
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 16, (6000, 2))
    traces = simulate_traces(rng, labels, 4, 6) + 1e6
    expected = create().update(traces, labels).result().predict_log_proba(traces[:30])
    total = pickle.loads(pickle.dumps(create()))
    for rows in [slice(1), slice(1, 4000), slice(4000, 5000)]:
        total.merge(pickle.loads(pickle.dumps(create().update(traces[rows], labels[rows]))))
    invalid = traces.copy()
    invalid[5999, 2] = np.nan
    for batch, message in [
        ((invalid, labels), "trace 5999"),
        ((traces, labels + 1), "from 0 to 15"),
        ((traces[:, :5], labels), "5 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            total.update(*batch)
    actual = total.update(traces[5000:], labels[5000:]).result().predict_log_proba(traces[:30])
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    with pytest.raises(ValueError, match="cannot merge"):
        total.merge(lg.Lda(16, [[1], [2]], 2).update(traces, labels))


def test_lda_accepts_noiseless_traces_and_warns_of_empty_classes():
    labels = np.arange(300) % 3
    traces = np.c_[labels, labels, np.ones(300)]
    with pytest.warns(lg.LeakgaugeWarning, match="1 classes have no traces"):
        model = lg.Lda(classes=4, dims=2).update(traces * traces, labels).result()
    assert model.predict_log_proba(traces[:3] ** 2)[:, 0].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("prior", [0.5, 0.2])
def test_information_interval_covers_mutual_information(prior):
    def compute_density(x):
        return (1 - prior) * norm.pdf(x) + prior * norm.pdf(x - 1)

    expected = quad(lambda x: -compute_density(x) * np.log2(compute_density(x)), -9, 10)[
        0
    ] - norm.entropy() / np.log(2)
    rng = np.random.default_rng(2)
    labels = rng.random((2000, 200)) < prior
    logits = labels + rng.normal(size=labels.shape) - 0.5 + np.log(prior / (1 - prior))
    predictions = np.stack([np.zeros_like(logits), logits], 2)
    result = lg.information(predictions, labels)
    assert 0.9 < np.mean((result.low < expected) & (expected < result.high)) < 0.99
    probabilities = np.exp(log_softmax(predictions, axis=2))
    np.testing.assert_allclose(lg.information(probabilities, labels).value, result.value, atol=1e-6)


def test_information_bounds_traces_and_compares_models():
    rng = np.random.default_rng(3)
    labels = rng.integers(0, 256, 4000)
    weights = unpack_bits(np.arange(256), 8).sum(1)
    traces = weights[labels] + rng.normal(0, 4, 4000)
    exact = -((traces[:, None] - weights) ** 2) / 32
    result = lg.information(exact, labels)
    fano_bits = 8 - 0.1 * np.log2(255) + 0.9 * np.log2(0.9) + 0.1 * np.log2(0.1)
    assert result.min_traces[0] == pytest.approx(fano_bits / result.high[0])
    difference = lg.information(exact, labels, baseline=0.7 * exact)
    assert difference.value[0] == pytest.approx(
        result.value[0] - lg.information(0.7 * exact, labels).value[0]
    )
    assert difference.high[0] - difference.low[0] < 0.5 * (result.high[0] - result.low[0])


@pytest.mark.parametrize("key_row_count", [1, 5000])
def test_ge_reports_information_of_predictions_and_paired_difference(key_row_count):
    rng = np.random.default_rng(0)
    subkeys = rng.integers(0, 256, (key_row_count, 2), np.uint8)
    is_correct = np.arange(256) == subkeys[..., None]
    logits, baseline = (
        mean * (rng.normal(size=(5000, 2, 256)) + mean * is_correct) for mean in (1, 0.5)
    )
    terms, baseline_terms = (
        8 + (log_softmax(values, -1) * is_correct).sum(-1) / np.log(2)
        for values in (logits, baseline)
    )
    options = {"predictions": logits, "subkeys": subkeys, "at": "10", "attacks": 0}
    information = lg.run("ge", baseline=baseline, **options).information
    for actual, values in [
        (information, terms.mean(1)),
        (information.bytes[1], terms[:, 1]),
        (information.difference, (terms - baseline_terms).mean(1)),
    ]:
        expected = (values.mean(), *ttest_1samp(values, 0).confidence_interval())
        assert (actual.value, actual.low, actual.high) == pytest.approx(expected, abs=1e-5)
    required_bits = 8 - 0.5 * np.log2(255) - 1
    assert information.min_traces == np.ceil(required_bits / min(b.high for b in information.bytes))
    with pytest.raises(ValueError, match="4000"):
        lg.run("ge", baseline=baseline[:4000], **options)
