"""Second-order attacks on given pairs, and templates of both shares."""

import aes
import leakgauge as lg
import numpy as np
import program
import pytest
from simulated_captures import KEY, compute_candidate_intermediates, simulate_capture

PAIRS = ",".join(f"{byte}:{byte + 16}" for byte in range(16))


def simulate_masked_arrays(trace_count, key=KEY, seed=0, noise=1.0):
    """Return arrays in which mask b leaks at sample b, and masked byte b at sample b + 16."""
    capture = simulate_capture(
        trace_count, noise, key=key, samples=40, leak=np.zeros(256), seed=seed
    )
    masks = np.random.default_rng(seed + 100).integers(0, 256, (trace_count, 16), np.uint8)
    capture.traces[:, :32] += aes.HW[np.hstack([masks, masks ^ capture.values])]
    keys = np.tile(np.frombuffer(key, np.uint8), (trace_count, 1))
    return {
        "traces": capture.traces,
        **capture.get_texts(),
        "key": keys,
        "masks": np.roll(masks, 3, 1),
    }


def test_attack_on_given_pairs_matches_centred_products():
    arrays = simulate_masked_arrays(2000)
    traces = np.pad(arrays["traces"], [(0, 0), (0, 2000)], "wrap")
    result = lg.run(
        "attack",
        traces,
        plaintext=arrays["plaintext"],
        ciphertext=arrays["ciphertext"],
        pairs=PAIRS,
    )
    assert (result.method, result.key, result.key_verified) == ("cpa2", KEY.hex(), True)
    assert (result.bytes[3]["sample"], result.bytes[3]["second_sample"]) == (3, 19)
    centred = traces - traces.mean(0)
    weights = aes.HW[compute_candidate_intermediates("sbox-out", arrays["plaintext"], None, 3)]
    expected = np.corrcoef(weights.T, (centred[:, :16] * centred[:, 16:32]).T)[:256, 256:]
    np.testing.assert_allclose(result.guess_statistic[3], expected, atol=1e-6)
    with pytest.raises(ValueError, match="sample 20 is outside the window 0:20"):
        lg.run("attack", traces, plaintext=arrays["plaintext"], pairs=PAIRS, window="0:20")


def test_second_order_template_has_information_of_product_correlation():
    arrays = simulate_masked_arrays(20000)
    result = lg.run(
        "ge",
        arrays["traces"],
        plaintext=arrays["plaintext"],
        key=KEY.hex(),
        pairs=PAIRS,
        at="1000",
        attacks=0,
    )
    r_squared = 0.5 / 3**2  # the product's mean has variance 1/2, and each sample has 3
    assert result.template["perceived_information"] == pytest.approx(
        -np.log2(1 - r_squared) / 2, rel=0.25
    )
    assert result.template["second_samples"][4][0] == 20
    assert result.curve[0]["log2_ge"] < 1


def test_template_of_both_shares_matches_exact_likelihood(tmp_path):
    profiling, attacked = (
        simulate_masked_arrays(20000),
        simulate_masked_arrays(1500, KEY[::-1], seed=1),
    )
    del attacked["masks"]
    np.savez(tmp_path / "profiling.npz", **profiling)
    np.savez(tmp_path / "attacked.npz", **attacked)
    result = program.run_json(
        "attack",
        tmp_path / "attacked.npz",
        "--profile",
        tmp_path / "profiling.npz",
        "--byte",
        "2,9",
        "--budget",
        0,
    )
    assert (result["template"]["shares"], result["subkeys"]) == (2, bytes([KEY[13], KEY[6]]).hex())
    mask, masked = (
        np.exp(-((attacked["traces"][:, [sample]] - aes.HW) ** 2) / 2) for sample in [2, 18]
    )
    values = aes.SBOX[attacked["plaintext"][:, 2] ^ KEY[13]]
    correct = (mask * np.take_along_axis(masked, np.arange(256) ^ values[:, None], 1)).sum(1)
    information = np.log2(256 * correct / mask.sum(1) / masked.sum(1)).mean()
    assert result["template"]["byte_information"][0] == pytest.approx(information, rel=0.05)


def test_profile_transfers_to_device_of_another_gain(tmp_path):
    attacked = simulate_masked_arrays(3000, KEY[::-1], seed=1)
    attacked["traces"] = 0.7 * attacked["traces"] + 2
    np.savez(tmp_path / "profiling.npz", **simulate_masked_arrays(20000))
    np.savez(tmp_path / "attacked.npz", **attacked)
    result = program.run_json(
        "ge",
        tmp_path / "attacked.npz",
        "--profile",
        tmp_path / "profiling.npz",
        "--at",
        300,
        "--attacks",
        0,
    )
    assert result["template"]["gain"] == pytest.approx(0.7, rel=0.03)
    assert result["curve"][0]["log2_ge"] < 20


def test_evaluate_reports_shares_and_uses_them_for_guessing_entropy(tmp_path):
    np.savez(tmp_path / "masked.npz", **simulate_masked_arrays(3000))
    result = program.run_json("evaluate", tmp_path / "masked.npz", "--byte", "0,1", "--budget", 0)
    names = ["byte", "mask", "mask_sample", "masked_sample"]
    assert [[share[name] for name in names] for share in result["shares"]] == [
        [0, 3, 0, 16],
        [1, 4, 1, 17],
    ]
    assert result["shares"][0]["mask_snr"] == pytest.approx(2, rel=0.15)
    assert (result["leak"], result["attack"]["subkeys"]) == (True, KEY[:2].hex())
    assert result["ge"]["template"]["shares"] == 2


def test_evaluate_recovers_key_with_profiling_set(tmp_path):
    attacked = simulate_masked_arrays(300, KEY[::-1], seed=1)
    del attacked["key"], attacked["masks"]
    np.savez(tmp_path / "profiling.npz", **simulate_masked_arrays(4000))
    np.savez(tmp_path / "attacked.npz", **attacked)
    result = program.run_json(
        "evaluate",
        tmp_path / "attacked.npz",
        "--profile",
        tmp_path / "profiling.npz",
        "--budget",
        1000,
    )
    assert (result["attack"]["method"], result["attack"]["key"]) == ("template", KEY[::-1].hex())
    assert result["ge"]["template"]["scored"] == 300
