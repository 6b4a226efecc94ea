"""The figures of `ge` against closed forms and repeated campaigns."""

import leakgauge as lg
import numpy as np
import pytest
from aes import HW, SBOX
from ge_reference import (
    compute_log_softmax,
    compute_shared_sample_ge,
    simulate_hw_scores,
    simulate_shared_sample_scores,
)
from program import CPU_LEVELS, run_json
from scipy.special import comb, logsumexp, ndtr, ndtri


def run_ge(scores, at, **options):
    return lg.run("ge", scores=scores, subkeys=np.zeros(scores.shape[1], int), at=at, **options)


@pytest.mark.parametrize(("sigma", "word_size", "traces"), [(1, 16, 200), (4, 16, 300), (1, 4, 50)])
def test_dependent_bytes_match_joint_generating_function(sigma, word_size, traces):
    scores = simulate_shared_sample_scores(0, 6000, sigma, word_size)
    expected = compute_shared_sample_ge(sigma, traces, word_size)
    result = run_ge(scores, [traces], attacks=0)
    assert result.bytes_dependent
    assert result.log2_ge[0] == pytest.approx(expected, abs=3)
    assert run_ge(scores, [traces], attacks=0, independent=True).log2_ge[0] > expected + 5


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_correlated_normal_scores_match_closed_form(cpu_level):
    rng, subkeys, candidates, traces, mean = np.random.default_rng(0), 8, 4, 6, 0.5
    scores = rng.normal(size=(20_000, subkeys, candidates))
    scores[..., 0] = mean + rng.normal(size=(20_000, 1))
    wrong = np.arange(1, subkeys + 1)
    probabilities = ndtr(-np.sqrt(traces) * mean * wrong / np.sqrt(wrong + wrong**2))
    expected = np.log2(1 + (comb(subkeys, wrong) * 3.0**wrong * probabilities).sum())
    result = run_ge(scores, [traces], attacks=0, cpu=cpu_level)
    assert result.log2_ge[0] == pytest.approx(expected, abs=0.5)
    assert run_ge(scores, [traces], attacks=0, independent=True).log2_ge[0] < expected - 2


def test_traces_that_are_bad_for_all_bytes_raise_ge():
    rng, traces = np.random.default_rng(0), 30
    scores = rng.normal(size=(20_000, 8, 16))
    scores[..., 0] = np.where(rng.random((20_000, 1)) < 0.02, -6, 0.7)
    bad, wrong = np.arange(traces + 1)[:, None], np.arange(1, 9)
    terms = comb(traces, bad) * 0.02**bad * 0.98 ** (traces - bad) * comb(8, wrong) * 15.0**wrong
    terms *= ndtr((6 * bad - 0.7 * (traces - bad)) * np.sqrt(wrong / traces))
    expected = np.log2(1 + terms.sum())
    assert run_ge(scores, [traces], attacks=0).log2_ge[0] == pytest.approx(expected, abs=1.5)
    assert run_ge(scores, [traces], attacks=0, independent=True).log2_ge[0] < expected - 10


def test_independent_bytes_get_no_correction():
    for seed in range(30):
        assert not run_ge(
            simulate_hw_scores(seed, 60, 16, 1), [1], attacks=0, method="geea"
        ).bytes_dependent
    scores = simulate_hw_scores(0, 2000, 16, 3)
    result = run_ge(scores, [20, 70], attacks=0)
    assert not result.bytes_dependent
    assert (result.log2_ge == run_ge(scores, [20, 70], attacks=0, independent=True).log2_ge).all()


@pytest.mark.parametrize(("traces", "scored"), [(20, 40), (1500, 3000)])
def test_success_rate_is_that_of_fresh_attacks(traces, scored):
    rng, subkeys, expected = np.random.default_rng(0), 8, 0.6
    mean = ndtri(expected ** (1 / subkeys)) / np.sqrt(traces)
    rates = []
    for _ in range(100):
        scores = np.zeros((scored, subkeys, 2), np.float32)
        scores[..., 0] = rng.normal(mean, 1, (scored, subkeys))
        result = run_ge(scores, [traces], attacks=40, method="geea")
        rates.append([result.success_rate, result.success_rate_low, result.success_rate_high])
    rate, low, high = np.array(rates)[..., 0].T
    # Drawing with replacement gives 0.42.
    assert rate.mean() == pytest.approx(expected, abs=0.06)
    assert np.mean((low <= expected) & (expected <= high)) >= 0.93


@pytest.mark.parametrize(("success_rate", "mean"), [(0.5, 0.2), (0.9, 0.2), (0.5, 0.05)])
def test_traces_to_budget_is_solved_between_points(success_rate, mean):
    scores = np.zeros((60_000, 8, 2), np.float32)
    scores[..., 0] = np.random.default_rng(0).normal(mean, 1, (60_000, 8))
    expected = (ndtri(success_rate ** (1 / 8)) / mean) ** 2
    result = run_ge(scores, [1], attacks=1000, success_rate=success_rate, method="geea")
    assert result.traces_to_budget == pytest.approx(expected, rel=0.15)
    assert result.traces_to_budget_low <= expected <= result.traces_to_budget_high
    assert result.traces_to_budget_high < 2.5 * result.traces_to_budget_low


def test_mean_rank_is_at_least_half_the_median():
    for seed in range(5):
        result = run_ge(simulate_hw_scores(seed, 300, 16, 10), [10, 100, 150, 300, 3000])
        assert (result.log2_ge >= result.log2_median_rank - 1).all()
        assert (result.log2_median_rank_low <= result.log2_median_rank).all()
        assert (result.log2_median_rank <= result.log2_median_rank_high).all()


def test_posterior_over_hamming_weights_is_divided_by_priors():
    rng, sigma = np.random.default_rng(0), 4
    plaintext = rng.integers(256, size=(3000, 1), dtype=np.uint8)
    leakage = HW[SBOX[plaintext]] + sigma * rng.normal(size=(3000, 1))
    likelihoods = -((leakage - np.arange(9)) ** 2) / (2 * sigma**2)
    posterior = np.exp(compute_log_softmax(likelihoods + np.log(comb(8, np.arange(9)))))
    scores = np.take_along_axis(likelihoods, HW[SBOX[plaintext ^ np.arange(256)]].astype(int), 1)
    expected = run_ge(scores[:, None], [10, 60]).log2_ge
    options = {"plaintext": plaintext, "subkeys": "00", "target": "sbox-out", "at": [10, 60]}
    assert lg.run("ge", predictions=posterior, **options).log2_ge == pytest.approx(
        expected, abs=1e-3
    )
    balanced = np.exp(likelihoods - logsumexp(likelihoods, 1, keepdims=True))
    result = lg.run("ge", predictions=balanced, priors="uniform", **options)
    assert result.log2_ge == pytest.approx(expected, abs=1e-3)


def test_contradicted_key_is_reported():
    scores = simulate_hw_scores(0, 500, 4, 2)
    result = lg.run("ge", scores=scores, subkeys="00070009", at=10)
    assert result.contradicted_bytes == [1, 3]
    assert any("contradict the given key" in warning for warning in result.warnings)
    assert lg.run("ge", scores=scores, subkeys="00000000", at=10).contradicted_bytes == []
    noise = np.random.default_rng(0).normal(size=(500, 4, 256))
    assert lg.run("ge", scores=noise, subkeys="00000000", at=10).contradicted_bytes == []


def test_rank_prints_supplied_key_only_on_request(tmp_path):
    np.save(path := tmp_path / "scores.npy", np.random.default_rng(0).normal(size=(2, 256)))
    command = ["rank", path, "--subkeys", "a7c9"]
    assert "0xa7" not in str(run_json(*command))
    assert "0xa7" in str(run_json(*command, "--show-key"))
