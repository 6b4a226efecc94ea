import h5py
import leakgauge as lg
import numpy as np
import pytest
from aes import HW, INVERSE_SBOX, SBOX, SHIFT_ROWS
from ge_reference import (
    compute_exact_hw_ge,
    compute_geea,
    compute_log_softmax,
    compute_resampled_ge,
    simulate_hw_scores,
)
from program import CPU_LEVELS, run_expecting_error, run_json


def run_ge(scores, at, **options):
    options = {"attacks": 0, "subkeys": np.zeros(scores.shape[1], int), **options}
    return lg.run("ge", scores=scores, at=",".join(map(str, at)), **options)


@pytest.mark.parametrize(("subkeys", "candidates"), [(1, 256), (2, 256), (3, 50)])
def test_geea_matches_sum_over_all_keys(subkeys, candidates):
    scores, at = simulate_hw_scores(0, 1000, subkeys, 3)[..., :candidates], [1, 10, 100, 1000]
    expected = [compute_geea(scores, traces) for traces in at]
    assert run_ge(scores, at, method="geea").log2_ge_raw == pytest.approx(expected, abs=1e-8)


def generate_edge_case_scores(kind):
    rng = np.random.default_rng(2)
    noise, is_correct = rng.normal(size=(1000, 2, 6)), np.arange(6) == 0
    gaussian = noise + 0.5 * is_correct
    one_hot = np.where(gaussian == gaussian.max(2, keepdims=True), 0.0, np.log(1e-40))
    floored = compute_log_softmax(0.01 * gaussian)
    floored[17, 0, 0] = np.log(1e-40)
    return {
        "gaussian": gaussian,
        "tied": gaussian.round(),
        "one-hot": one_hot,
        "overconfident": compute_log_softmax(30 * gaussian),
        "noiseless": -1.0 * (rng.random(noise.shape) < 0.4) * ~is_correct,
        "failing": noise - 0.3 * is_correct,
        "tiny": gaussian * 1e-6,
        "huge": gaussian * 1e6,
        "unequal": (noise + np.array([[1.5], [0.05]]) * is_correct) * [[10], [0.01]],
        "one floored zero": floored,
        "one-hot and softmax": np.stack([one_hot[:, 0], compute_log_softmax(gaussian[:, 1])], 1),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *["gaussian", "tied", "one-hot", "overconfident", "noiseless", "failing", "tiny", "huge"],
        *["unequal", "one floored zero", "one-hot and softmax"],
    ],
)
def test_mgf_matches_resampling(kind):
    scores, at = generate_edge_case_scores(kind), [1, 4, 40]
    expected = [compute_resampled_ge(scores, traces, 20_000) for traces in at]
    assert run_ge(scores, at).log2_ge_raw == pytest.approx(expected, abs=0.1)


def test_mgf_is_accurate_at_low_noise_where_geea_overestimates():
    scores, exact_ge = simulate_hw_scores(0, 4000, 16, 0.5), compute_exact_hw_ge(0.5, 8, 16)
    assert run_ge(scores, [8]).log2_ge[0] == pytest.approx(exact_ge, abs=1)
    assert run_ge(scores, [8], method="geea").log2_ge[0] > exact_ge + 60


def test_confidence_interval_covers_exact_ge():
    exact_ge = compute_exact_hw_ge(3, 50, 2)
    runs = [run_ge(simulate_hw_scores(seed, 500, 2, 3), [50]) for seed in range(60)]
    assert np.mean([run.log2_ge_low[0] <= exact_ge <= run.log2_ge_high[0] for run in runs]) >= 0.9


def test_estimators_agree_under_correct_model():
    methods = run_ge(simulate_hw_scores(0, 8000, 1, 6), [20], method="all").methods
    assert len(methods) == 6
    for curve in methods.values():
        assert curve[0]["log2_ge"] == pytest.approx(compute_exact_hw_ge(6, 20, 1), abs=0.3)


def test_resampled_attacks_match_numpy():
    scores = simulate_hw_scores(0, 3000, 1, 2)
    sums = scores[np.random.default_rng(0).integers(3000, size=(2000, 15)), 0].sum(1)
    ranks = (sums >= sums[:, :1]).sum(1)
    result = run_ge(scores, [15, 10**7], attacks=1000, budget=8)
    assert result.success_rate == pytest.approx([np.mean(ranks == 1), 1], abs=0.06)
    assert result.budget_success_rate[0] == pytest.approx(np.mean(ranks <= 8), abs=0.06)
    assert 2 ** result.log2_median_rank[0] == pytest.approx(np.median(ranks), abs=1)
    assert [point["supported"] for point in result.curve] == [True, False]


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_ge_is_invariant_to_cpu_level_threads_and_memory(cpu_level):
    scores = simulate_hw_scores(0, 301, 3, 2)[..., :37]
    expected = run_ge(scores, [3, 30], attacks=400, cpu="scalar", threads=1)
    result = run_ge(scores, [3, 30], attacks=400, cpu=cpu_level, threads=3, memory="4MB")
    assert result.log2_ge == pytest.approx(expected.log2_ge, abs=1e-6)
    assert result.attack_log2_ranks == pytest.approx(expected.attack_log2_ranks)


@pytest.mark.parametrize("key", ["00", "80", "ff"])
def test_uniform_predictions_give_mean_rank(key):
    result = lg.run("ge", predictions=np.full((20, 256), 1 / 256), subkeys=key)
    assert 2**result.log2_ge == pytest.approx(128.5)


def test_zero_probability_is_floored_with_warning():
    result = lg.run("ge", predictions=np.eye(256)[[5]], subkeys="07")
    assert 2**result.log2_ge == pytest.approx([129], abs=0.2)
    assert any("floor" in warning for warning in result.warnings)


@pytest.mark.parametrize("transform", [np.float16, np.log, lambda p: np.log(p) + 7])
@pytest.mark.parametrize("classes", [256, 9])
def test_predictions_accept_per_trace_keys(transform, classes):
    plaintext, key = np.random.default_rng(0).integers(256, size=(2, 200, 16), dtype=np.uint8)
    value = SBOX[plaintext[:, 2] ^ key[:, 2]]
    one_hot = np.eye(classes)[value if classes == 256 else HW[value]]
    predictions = transform(0.9 * one_hot + 0.1 / (classes - 1) * (1 - one_hot))
    metadata = {"plaintext": plaintext, "key": key, "target": "sbox-out", "byte": 2}
    result = lg.run("ge", predictions=predictions, at=30, **metadata)
    assert result.log2_ge == pytest.approx([0], abs=1e-6)


@pytest.mark.parametrize("model", ["id", "hw", "bit3"])
def test_per_byte_prediction_files_match_score_array(tmp_path, model):
    rng, values = np.random.default_rng(0), np.arange(256)
    class_table = {"id": values, "hw": HW[values], "bit3": values >> 3 & 1}[model]
    ciphertext = rng.integers(256, size=(300, 16), dtype=np.uint8)
    classes = class_table[INVERSE_SBOX[ciphertext[:, :2, None] ^ values]]
    one_hot = np.eye(class_table.max() + 1)[classes[:, [0, 1], [0x53, 0x9F]]]
    log_probabilities = compute_log_softmax(rng.normal(size=one_hot.shape) + 0.3 * one_hot)
    files = [tmp_path / f"byte{byte}.npy" for byte in range(2)]
    for byte, file in enumerate(files):
        np.save(file, log_probabilities[:, byte])
    result = lg.run(
        "ge",
        predictions=files,
        ciphertext=ciphertext,
        key="0000000000000003243f6a8885a308d3",  # its last round key starts 539f
        target="last-round",
        model=model,
        byte=[0, 1],
        at=[10, 100],
    )
    log_likelihoods = log_probabilities - np.log(np.bincount(class_table))
    expected = run_ge(np.take_along_axis(log_likelihoods, classes, 2), [10, 100], subkeys="539f")
    assert result.log2_ge == pytest.approx(expected.log2_ge, abs=1e-3)


def test_rank_uses_product_of_likelihoods():
    predictions = np.array([[0.9, 0.1], [0.9, 0.1], [0.001, 0.999]])
    ranks = [lg.run("ge", predictions=predictions, subkeys=k).log2_rank for k in ("00", "01")]
    assert ranks == [1, 0]


def test_ge_rejects_invalid_scores_and_unused_options(tmp_path):
    scores = np.zeros((9, 2, 4))
    scores[5, 1, 2] = np.nan
    np.save(path := tmp_path / "scores.npy", scores)
    command = ["ge", "--scores", path, "--subkeys"]
    assert "trace 5" in run_expecting_error(*command, "0001")
    assert "0 to 3" in run_expecting_error(*command, "0004")
    assert "--window" in run_expecting_error(*command, "0001", "--window", "0:2", status=2)


def test_ge_curve_decreases_on_dpav2(data_directory):
    result = run_json("ge", data_directory / "dpav2" / "dpa_v2_sub.ets", "--at", "100,1000,5000")
    entropies = [point["log2_ge"] for point in result["curve"]]
    assert entropies[0] > 118 > 100 > entropies[1] > 70 > 35 > entropies[2]
    assert 1000 < result["traces_to_budget"] < 5000


def test_floored_score_is_weighted_by_sampling_probability():
    clean = 0.002 * simulate_hw_scores(0, 2000, 4, 3)
    floored = clean.copy()
    floored[17, 0, 0] = -np.inf
    at = np.array([1, 30, 100])
    draw_probability = 1 - (1 - 1 / 2000) ** at
    rank_if_not_drawn = 2 ** run_ge(np.delete(clean, 17, 0), at).log2_ge_raw
    rank_if_drawn = 255 * 256**3 + 2 ** run_ge(clean[:, 1:], at).log2_ge_raw
    expected = np.log2(
        (1 - draw_probability) * rank_if_not_drawn + draw_probability * rank_if_drawn
    )
    assert run_ge(floored, at).log2_ge_raw == pytest.approx(expected, abs=0.1)


def test_linear_template_matches_dpav2_reference_curve(data_directory):
    with h5py.File(data_directory / "dpav2" / "dpa_v2_sub.ets") as file:
        traces, ciphertext = file["traces"][:].astype(float), file["metadata/ciphertext"][:]
    subkeys, scores = bytes.fromhex("539fb188407e2b3f2d5a245f50febee1"), []
    for byte, subkey in enumerate(subkeys):
        weights = HW[
            INVERSE_SBOX[ciphertext[:, [byte]] ^ np.arange(256)] ^ ciphertext[:, [SHIFT_ROWS[byte]]]
        ]
        design = np.stack([weights[:10000, subkey], np.ones(10000)], 1)
        fit = np.linalg.lstsq(design, traces[:10000], rcond=None)[0]
        noise = np.cov((traces[:10000] - design @ fit).T)
        direction = np.linalg.solve(noise + 0.05 * np.trace(noise) / 50 * np.eye(50), fit[0])
        slope, offset = fit @ direction
        residuals = (traces[10000:] @ direction - offset)[:, None] - slope * weights[10000:]
        scores.append(np.float32(-0.5 * residuals**2 / (direction @ noise @ direction)))
    at = [100, 500, 1000, 2000, 5000]
    result = run_ge(np.stack(scores, 1), at, subkeys=subkeys.hex())
    assert result.log2_ge_raw == pytest.approx([122.0, 108.1, 92.4, 65.1, 23.2], abs=1)
    result = run_ge(np.stack(scores, 1), at, subkeys=subkeys.hex(), method="geea")
    assert result.log2_ge_raw == pytest.approx([122.0, 108.2, 92.6, 65.3, 23.3], abs=1)


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
@pytest.mark.parametrize("few_valued", [False, True])
def test_score_list_matches_histogram_path(cpu_level, few_valued):
    scores = simulate_hw_scores(0, 40, 2, 2.0)
    scores = np.rint(scores) if few_valued else scores
    options = {"at": [1, 5, 20], "attacks": 0, "cpu": cpu_level, "independent": True}
    list_result = lg.guessing_entropy(scores, "0000", **options)
    histogram_result = lg.guessing_entropy(np.repeat(scores, 25, axis=0), "0000", **options)
    for name in "log2_ge_raw", "log2_ge_low", "log2_ge_high", "byte_log2_ge":
        np.testing.assert_allclose(
            list_result.arrays[name], histogram_result.arrays[name], atol=1e-4
        )
