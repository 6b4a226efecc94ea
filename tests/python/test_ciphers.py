"""Attacks on ciphers other than AES."""

import aes
import ciphers
import leakgauge as lg
import numpy as np
import program
import pytest
from scipy import stats

KEY = bytes.fromhex("0123456789abcdef23456789abcdef01456789abcdef0123")  # odd parity


def draw_blocks(count):
    return np.random.default_rng(0).integers(0, 256, (count, 8), np.uint8)


def emit_weights(bit_arrays, width=4, noise=0.5):
    """Return traces with the Hamming weight of each `width` bits at one sample."""
    weights = np.hstack(bit_arrays).reshape(len(bit_arrays[0]), -1, width).sum(2)
    return weights + np.random.default_rng(1).normal(0, noise, weights.shape)


def clear_parity(key):
    return bytes(byte & 0xFE for byte in bytes.fromhex(key)).hex()


@pytest.mark.parametrize("method", ["cpa", "dom", "lra", "mia", "template"])
def test_des_attack_recovers_key_with_each_method(method):
    plaintext = draw_blocks(800)
    ciphertext, outputs, _ = ciphers.run_des(plaintext, KEY[:8])
    result = lg.run(
        "attack",
        emit_weights(outputs[:1]),
        plaintext=plaintext,
        ciphertext=ciphertext,
        key=KEY[:8].hex(),
        method=method,
    )
    assert (result.cipher, result.key, result.key_verified) == ("des", KEY[:8].hex(), True)
    # Two subkeys of S-box 4 yield the same bits, permuted and complemented, so lra ties them.
    assert (result.scores.shape, result.bytes_right) == ((8, 64), 7 if method == "lra" else 8)


def test_des_cpa_matches_pearson_r():
    plaintext = draw_blocks(300)
    _, outputs, _ = ciphers.run_des(plaintext, KEY[:8])
    traces = emit_weights(outputs[:1])
    result = lg.run("attack", traces, plaintext=plaintext, cipher="des", key=KEY[:8].hex())
    expected = np.corrcoef(outputs[0].reshape(-1, 8, 4).sum(2).T, traces.T)[:8, 8:]
    np.testing.assert_allclose(result.true_statistic, expected, atol=1e-12)


@pytest.mark.parametrize(("decrypt", "target"), [(False, "sbox-out-xor"), (True, "last-round-xor")])
def test_des_attack_recovers_key_from_register_distance(decrypt, target):
    inputs = draw_blocks(1500)
    outputs, _, differences = ciphers.run_des(inputs, KEY[:8], decrypt)
    plaintext, ciphertext = (outputs, inputs) if decrypt else (inputs, outputs)
    result = lg.run(
        "attack", emit_weights(differences[:1], 32), plaintext=plaintext, ciphertext=ciphertext
    )
    assert (result.target, result.key, result.key_verified) == (target, KEY[:8].hex(), True)


@pytest.mark.parametrize("target", [None, "last-round"])
@pytest.mark.parametrize("key_size", [16, 24])
def test_triple_des_attack_recovers_key_round_by_round(key_size, target):
    plaintext = draw_blocks(400)
    ciphertext, outputs = ciphers.run_triple_des(plaintext, KEY[:key_size])
    result = lg.run(
        "attack",
        emit_weights(outputs),
        plaintext=plaintext,
        ciphertext=ciphertext,
        target=target,
        budget=4,
    )
    assert (result.cipher, result.key, result.key_verified) == ("tdes", KEY[:key_size].hex(), True)


def test_triple_des_has_guessing_entropy_of_first_round_key():
    plaintext = draw_blocks(2000)
    _, outputs = ciphers.run_triple_des(plaintext, KEY)
    curve = lg.run(
        "ge",
        emit_weights(outputs[:1], noise=1),
        plaintext=plaintext,
        cipher="tdes",
        key=KEY.hex(),
        at="1,200",
    ).curve
    assert 35 < curve[0]["log2_ge"] < 47
    assert curve[1]["log2_ge"] < 0.1


@pytest.mark.parametrize("target", ["sbox-out", "last-round"])
@pytest.mark.parametrize("key_size", [10, 16])
def test_present_attack_recovers_key(key_size, target):
    plaintext = draw_blocks(500)
    ciphertext, inputs, outputs = ciphers.run_present(plaintext, KEY[:key_size])
    traces = emit_weights(outputs[:2] if target == "sbox-out" else inputs[-2:])
    result = lg.run(
        "attack",
        traces,
        plaintext=plaintext,
        ciphertext=ciphertext,
        cipher="present",
        target=target,
        budget=0,
    )
    assert (result.key, result.key_verified) == (KEY[:key_size].hex(), True)


def test_saved_des_template_and_state_recover_key(tmp_path):
    plaintext = draw_blocks(600)
    ciphertext, outputs, _ = ciphers.run_des(plaintext, KEY[:8])
    traces = emit_weights(outputs[:1])
    for index, rows in enumerate([slice(500), slice(500, None)]):
        np.savez(
            tmp_path / f"{index}.npz",
            traces=traces[rows],
            plaintext=plaintext[rows],
            ciphertext=ciphertext[rows],
        )
    first, second = tmp_path / "0.npz", tmp_path / "1.npz"
    program.run_json(
        "attack",
        first,
        "--key",
        KEY[:8].hex(),
        "--method",
        "template",
        "--save",
        tmp_path / "template",
    )
    assert (
        program.run_json("attack", second, "--template", tmp_path / "template")["key"]
        == KEY[:8].hex()
    )
    program.run_json("attack", first, "--save", tmp_path / "state")
    resumed = program.run_json("attack", second, "--resume", tmp_path / "state")
    assert (resumed["key"], resumed["traces_used"]) == (KEY[:8].hex(), 600)


def test_metadata_are_read_from_file_names(tmp_path):
    plaintext = draw_blocks(60)
    ciphertext, outputs, _ = ciphers.run_des(plaintext, KEY[:8])
    for row, trace in enumerate(emit_weights(outputs[:2], noise=0.1)):
        name = f"wave_{row}__k={KEY[:8].hex()}_m={plaintext[row].tobytes().hex()}_c={ciphertext[row].tobytes().hex()}.csv"
        np.savetxt(tmp_path / name, trace)
    result = program.run_json("attack", tmp_path)
    assert (result["key"], result["key_verified"]) == (KEY[:8].hex(), True)
    assert result["history"][-1]["traces"] == 60  # only a supplied key gives a history


def test_attack_recovers_keys_of_des_captures(data_directory):
    hardware = program.run_json("attack", data_directory / "des" / "hardware.npz")
    assert (clear_parity(hardware["key"]), hardware["key_verified"]) == (
        clear_parity("6a65786a65786a65"),
        True,
    )
    software = program.run_json(
        "attack", data_directory / "des" / "des_enc_1c764a2af6e0322e.trs", "--cipher", "des"
    )
    assert (clear_parity(software["key"]), software["key_verified"]) == ("1c764a2af6e0322e", True)


def test_attack_recovers_key_of_ascon_capture(data_directory):
    result = program.run_json(
        "attack", data_directory / "ascon" / "unprotected.npz", "--cipher", "ascon128"
    )
    assert result["key"] == bytes(range(16)).hex()


@pytest.mark.parametrize(
    ("cipher", "target"),
    [
        ("des", "sbox-out-xor"),
        ("tdes", "sbox-out"),
        ("tdes", "last-round"),
        ("present", "sbox-out"),
        ("ascon128", "sbox-out"),
        ("ascon-aead128", "sbox-out"),
    ],
)
def test_attack_identifies_and_breaks_simulated_cipher(tmp_path, cipher, target):
    path = tmp_path / "capture.npy"
    truth = program.run_json(
        "simulate",
        "--cipher",
        cipher,
        "--target",
        target,
        "--traces",
        600,
        "--samples",
        150,
        "-o",
        path,
    )
    result = program.run_json("attack", path, "--budget", 0)
    assert (result["cipher"], result["target"], result["key_verified"]) == (cipher, target, True)
    assert clear_parity(result["key"]) == clear_parity(truth["key"])
    snr = program.run_json(
        "snr", path, "--cipher", cipher, "--target", target, "--byte", 1, "-o", tmp_path / "snr"
    )
    assert snr["traces_used"] == 600
    assert np.load(tmp_path / "snr" / "snr.npy").max() == pytest.approx(1, rel=0.3)


def test_plan_for_des_matches_noncentral_f_with_16_classes():
    options = ["--test", "anova", "--snr", 0.01, "--leakage", "hw", "--samples", 1]
    trace_count = program.run_json("plan", *options, "--cipher", "des")["traces"]
    threshold = stats.f.isf(0.05, 15, trace_count - 16)
    power = stats.ncf.sf(threshold, 15, trace_count - 16, 0.01 * trace_count)
    assert power == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("round_number", [1, 5, 10])
def test_round_targets_match_reference_states(round_number):
    plaintext = np.random.default_rng(0).integers(0, 256, (500, 16), np.uint8)
    states = aes.compute_states(plaintext, KEY[:16])
    for target, values in [
        ("round-out", states[round_number]),
        ("round-xor", states[round_number] ^ states[round_number - 1]),
    ]:
        traces = aes.HW[values] + np.random.default_rng(1).normal(size=(500, 16))
        actual = lg.run(
            "snr",
            traces,
            plaintext=plaintext,
            key=KEY[:16].hex(),
            target=target,
            round=round_number,
            model="hw",
        )
        np.testing.assert_allclose(actual.snr, lg.run("snr", traces, labels=aes.HW[values]).snr)


def test_evaluate_recovers_key_of_des_hardware(data_directory):
    result = program.run_json("evaluate", data_directory / "des" / "hardware.npz")
    assert clear_parity(result["attack"]["key"]) == clear_parity("6a65786a65786a65")
    assert (result["leak"], result["ge"]["template"]["target"]) == (True, "sbox-out-xor")


def test_ascon_guessing_entropy_counts_each_key_bit_once(tmp_path):
    program.run_json(
        "simulate",
        "--cipher",
        "ascon128",
        "--samples",
        150,
        "--traces",
        600,
        "-o",
        tmp_path / "capture.npy",
    )
    result = program.run_json("ge", tmp_path / "capture.npy", "--at", 100)
    key_bits = {(subkey + shift) % 64 for subkey in result["bytes"] for shift in [0, 19, 28]}
    assert len(key_bits) == 3 * len(result["bytes"]) == 60
    assert "for 60 bits of the key" in result["summary"]["verdict"][0]
