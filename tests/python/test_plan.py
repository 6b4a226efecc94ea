"""The simulator, and plans against statsmodels, closed forms and real runs of detect."""

import aes
import h5py
import leakgauge as lg
import numpy as np
import pytest
import reference
from program import run_expecting_error, run_json
from scipy import stats
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower

MODELS = ["hw", "weighted", "toggle", "zero", "variance"]


def simulate_and_load(directory, **options):
    simulation = lg.simulate(directory / "s.npy", **options)
    plaintext, key = np.load(directory / "s_plaintext.npy"), bytes.fromhex(simulation.key)
    return simulation, np.load(directory / "s.npy"), aes.SBOX[plaintext[:, 0] ^ key[0]]


def test_plan_matches_reference_for_small_effect():
    assert run_json("plan", "--effect", 0.04, "--power", 0.95)["traces"] == pytest.approx(
        32_490, abs=3
    )
    corrected_plan = run_json("plan", "--effect", 0.04, "--power", 0.95, "--samples", 10_000)
    assert corrected_plan["traces"] == pytest.approx(96_400, abs=20)


@pytest.mark.parametrize(
    ("alpha", "t_trace_count", "anova_trace_count"), [(0.05, 1060, 1141), (1e-5, 3733, 2354)]
)
def test_plan_matches_closed_form_for_hamming_weight(alpha, t_trace_count, anova_trace_count):
    z = stats.norm.isf(alpha / 2)
    assert round(4 * (z + stats.norm.ppf(0.8)) ** 2 * (1.75 + 2 * 16)) == t_trace_count
    # Student's t needs about z^2 / 2 traces more than the normal formula.
    assert lg.plan(snr="2^-4", alpha=alpha).traces == pytest.approx(
        t_trace_count + z * z / 2, abs=1.5
    )
    assert lg.plan(snr="2^-4", alpha=alpha, test="anova").traces == pytest.approx(
        anova_trace_count, abs=1
    )


@pytest.mark.parametrize(
    ("traces", "effect", "group_fraction", "alpha"), [(20, 1.2, 0.5, 0.05), (900, 0.4, 0.2, 1e-4)]
)
def test_plan_matches_statsmodels_for_each_unknown(traces, effect, group_fraction, alpha):
    power = TTestIndPower().power(
        effect, traces * group_fraction, alpha, (1 - group_fraction) / group_fraction
    )
    parameters = {"traces": traces, "effect": effect, "alpha": alpha, "power": power - 1e-9}
    for name, value in parameters.items():
        others = {other: parameters[other] for other in parameters if other != name}
        assert getattr(lg.plan(share=group_fraction, **others), name) == pytest.approx(
            value, rel=1e-5
        )
    result = lg.plan(test="anova", classes=9, traces=traces, effect=effect / 3, alpha=alpha)
    assert result.power == pytest.approx(FTestAnovaPower().power(effect / 3, traces, alpha, 9))


@pytest.mark.parametrize(
    "options", [{"effect": 0.3, "share": 0.3}, {"snr": 0.1}, {"snr": 0.05, "test": "anova"}]
)
def test_simulated_plan_matches_formula(options):
    exact, result = lg.plan(**options), lg.plan(simulate=True, **options)
    assert (exact.simulated, result.simulated) == (False, True)
    assert result.traces_low * 0.97 <= exact.traces <= result.traces_high * 1.03
    power_result = lg.plan(simulate=True, traces=exact.traces, **options)
    assert power_result.power_low - 0.015 < 0.8 < power_result.power_high + 0.015


@pytest.mark.parametrize(("test", "model"), [("t", "bit0"), ("cmi", "id"), ("dmi", "hw")])
def test_detection_rate_matches_planned_power(tmp_path, test, model):
    traces = lg.plan(test=test, model=model, snr=0.25, power=0.7).traces
    detection_count = 0
    for seed in range(250):
        lg.simulate(tmp_path / "s.npy", traces=traces, samples=1, snr=0.25, seed=seed)
        detection_count += lg.detect(
            tmp_path / "s.npy", test=test, model=model, byte=0, seed=seed
        ).leak
    assert detection_count / 250 == pytest.approx(0.7, abs=0.09)


def test_cmi_detectable_effect_has_stated_power():
    rng = np.random.default_rng(1)
    groups = np.arange(600) % 2
    noise = rng.normal(size=(600, 300))
    options = {"test": "cmi", "correction": "none"}
    effect = lg.detect(noise[:, :2], labels=groups, sensitivity=True, **options).detectable_effect
    result = lg.detect(noise + effect * groups[:, None], labels=groups, **options)
    assert len(result.leaking_samples) / 300 == pytest.approx(0.95, abs=0.045)


def test_pilot_effect_is_corrected_for_selection_bias():
    rng = np.random.default_rng(2)
    groups = rng.integers(0, 2, 6000)
    plans = [
        lg.plan(rng.normal(size=(6000, 100)) + 0.2 * groups[:, None], labels=groups)
        for _ in range(8)
    ]
    assert np.mean([plan.pilot.largest_peak for plan in plans]) > 0.25
    assert np.mean([plan.effect for plan in plans]) == pytest.approx(0.2, abs=0.025)
    with pytest.raises(ValueError, match="no leak of a size"):
        lg.plan(rng.normal(size=(6000, 100)), labels=groups)


def test_plan_returns_none_for_undetectable_leak():
    assert lg.plan(leakage="variance", snr=1).traces is None
    assert lg.plan(leakage="variance", snr=1, test="anova", order=2, trials=100).traces < 10_000


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "--effect 1 --snr 1",
        "--effect 1 --traces 99 --power 0.5 --alpha 0.1",
        "--leakage hx --snr 1",
    ],
)
def test_plan_requires_exactly_one_unknown(arguments):
    run_expecting_error("plan", *arguments.split(), status=2)


@pytest.mark.parametrize("model", MODELS[:4])
@pytest.mark.parametrize("snr", [2**-4, 2**12])
def test_simulator_produces_requested_snr(tmp_path, model, snr):
    _, traces, values = simulate_and_load(
        tmp_path, leakage=model, snr=snr, traces=400_000, samples=1
    )
    assert reference.compute_snr(traces, values).item() == pytest.approx(snr, rel=0.08)


def test_zero_value_model_matches_reference_entropy_and_difference(tmp_path):
    _, traces, values = simulate_and_load(
        tmp_path, leakage="zero", snr=1e12, traces=20_000, samples=1
    )
    levels = np.array([traces[values == value].mean() for value in range(256)])
    levels = np.round((levels - levels.min()) / np.ptp(levels), 3)
    assert stats.entropy(np.unique(levels, return_counts=True)[1], base=2) == pytest.approx(
        0.0369, abs=5e-5
    )
    assert levels[1::2].mean() - levels[::2].mean() == pytest.approx(0.0078, abs=5e-5)


def test_variance_model_leaks_only_in_variance(tmp_path):
    _, traces, values = simulate_and_load(
        tmp_path, leakage="variance", snr=1e12, traces=200_000, samples=1
    )
    signal = traces[:, 0].astype(float) * 2e-6  # a signal variance of 4
    for weight in range(1, 8):
        assert signal[aes.HW[values] == weight].mean() == pytest.approx(0, abs=0.12)
        assert signal[aes.HW[values] == weight].var() == pytest.approx(8 - weight, rel=0.06)


def test_simulator_accepts_leakage_table(tmp_path):
    table = np.random.default_rng(3).random(256)
    np.savetxt(tmp_path / "table.csv", table)
    _, traces, values = simulate_and_load(
        tmp_path, leakage=tmp_path / "table.csv", snr=1e6, samples=1
    )
    assert np.corrcoef(traces[:, 0], table[values])[0, 1] > 0.9999


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_simulator_is_deterministic_across_thread_counts(tmp_path, suffix):
    def simulate_traces(**options):
        lg.simulate(tmp_path / f"s{suffix}", traces=3000, samples=333, jitter=5, adc=10, **options)
        if suffix == ".npy":
            return np.load(tmp_path / "s.npy")
        with h5py.File(tmp_path / "s.h5") as file:
            plaintext, key = file["metadata/plaintext"][:], file["metadata/key"][0]
            assert (aes.encrypt_blocks(plaintext, key) == file["metadata/ciphertext"]).all()
            return file["traces"][:]

    np.testing.assert_array_equal(simulate_traces(threads=1), simulate_traces(threads=3))
    assert (simulate_traces(seed=1) != simulate_traces(seed=2)).mean() > 0.9


@pytest.mark.parametrize(
    ("shares", "shares_apart", "test", "order"),
    [(1, False, "t", 1), (2, False, "t", 2), (3, False, "t", 3), (2, True, "t2d", 1)],
)
def test_masking_leaks_at_order_equal_to_share_count(tmp_path, shares, shares_apart, test, order):
    file = tmp_path / "s.h5"
    simulation = lg.simulate(
        file,
        shares=shares,
        shares_apart=shares_apart,
        fixed_vs_random=True,
        snr=4,
        samples=12,
        byte=3,
        traces=40_000,
    )
    assert (
        lg.detect(file, test=test, order=order, alpha=1e-3).leaking_samples
        == simulation.leaking_samples
    )
    if shares > 1:
        assert not lg.detect(file, order=max(1, order - 1), alpha=1e-3).leak


def test_simulator_applies_adc_clipping_and_jitter(tmp_path):
    simulation, traces, _ = simulate_and_load(
        tmp_path, adc=6, full_scale=1, jitter=3, byte=0, samples=20, target="last-round"
    )
    assert (traces.dtype, traces.min(), traces.max()) == (np.int8, -32, 31)
    result = lg.detect(tmp_path / "s.npy", target="last-round", byte=0, alpha=1e-3)
    assert result.leaking_samples == simulation.leaking_samples
    assert len(simulation.leaking_samples) == 4
