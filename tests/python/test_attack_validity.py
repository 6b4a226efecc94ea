"""Attacks and guessing entropy on captures that invite a wrong answer."""

import aes
import leakgauge as lg
import numpy as np
import program
import pytest
from simulated_captures import KEY, save_capture, simulate_capture

NO_LEAK = np.zeros(256)
KEY_BYTES = np.frombuffer(KEY, np.uint8)


def run_ge(capture, **options):
    return lg.run(
        "ge", capture.traces, **capture.get_texts(), key=capture.key.hex(), attacks=0, **options
    )


@pytest.mark.parametrize("model", [None, "hw", "bits"])
@pytest.mark.parametrize(("seed", "amplitude"), [(0, 2), (1, 0.5), (2, 5)])
def test_ge_is_refused_for_leak_of_input_alone(seed, amplitude, model):
    capture = simulate_capture(6000, leak=NO_LEAK, seed=seed)
    capture.traces[:, :16] += np.random.default_rng(seed).normal(0, amplitude, 256)[
        capture.plaintext
    ]
    try:
        entropy = run_ge(capture, model=model, at="1000").curve[0]["log2_ge"]
    except ValueError as error:
        entropy = 128 if "the input leaks" in str(error) else 0
    assert entropy > 100


@pytest.mark.parametrize("noise", [1, 8, 20])
def test_ge_accepts_key_dependent_leak_at_any_noise_level(noise):
    for seed in range(3):
        result = run_ge(simulate_capture(3000, noise, seed=seed), at="1500")
        assert result.template["key_dependent"] in ([True] if noise == 1 else [True, None])


def test_ge_accepts_nonlinear_leak_with_random_keys():
    capture = simulate_capture(6000, leak=np.random.default_rng(8).normal(0, 2, 256))
    differences = np.random.default_rng(2).integers(0, 256, (6000, 16), np.uint8)
    result = lg.run(
        "ge",
        capture.traces,
        plaintext=capture.plaintext ^ differences,
        key=KEY_BYTES ^ differences,
        at="50",
        attacks=0,
    )
    assert result.curve[0]["log2_ge"] < 1


def test_ge_is_refused_for_another_cipher():
    capture, rng = simulate_capture(3000, leak=NO_LEAK), np.random.default_rng(1)
    capture.traces[:, :16] += aes.HW[rng.permutation(256)[capture.plaintext ^ KEY_BYTES]]
    capture.ciphertext = rng.integers(0, 256, (3000, 16), np.uint8)
    with pytest.raises(ValueError, match="ciphertexts are not the cipher's"):
        run_ge(capture)


@pytest.mark.parametrize("sign", [1, -1])
def test_default_attack_recovers_key_from_key_addition(sign):
    capture = simulate_capture(1000, target="sbox-in", leak=sign * aes.HW)
    result = lg.run("attack", capture.traces, **capture.get_texts(), budget=2**17)
    assert (result.target, result.key, result.key_verified) == ("sbox-in", KEY.hex(), True)
    assert run_ge(capture, target="sbox-in", at="200").curve[0]["log2_ge"] < 1


def test_plaintext_leak_is_not_taken_for_key_addition():
    capture = simulate_capture(2000, leak=NO_LEAK)
    capture.traces[:, :16] += aes.HW[capture.plaintext]
    result = lg.run("attack", capture.traces, **capture.get_texts(), key=KEY.hex(), budget=0)
    assert ("sbox-in" in result.targets_tried, result.bytes_standing_out) == (True, 0)


@pytest.mark.parametrize("group", ["fixed", "fixed in a block", "cycled", "semi-fixed"])
def test_statistics_of_random_inputs_use_random_group_alone(tmp_path, group):
    rng = np.random.default_rng(3)
    labels = np.arange(6000) // 3000 if group == "fixed in a block" else rng.integers(0, 2, 6000)
    plaintext = rng.integers(0, 256, (6000, 16), np.uint8)
    if group == "semi-fixed":
        plaintext[labels == 0, :8] = 7
    else:
        plaintext[labels == 0] = rng.integers(0, 256, (64, 16))[
            np.arange((labels == 0).sum()) % (64 if group == "cycled" else 1)
        ]
    traces = rng.normal(0, 4, (6000, 5))
    traces[:, 2] += aes.HW[aes.SBOX[plaintext[:, 0] ^ KEY[0]]]
    path = tmp_path / "capture.npz"
    for command, name in [
        ("snr", "snr"),
        ("attack", "scores"),
        ("ge", "curve"),
        ("detect", "statistic"),
    ]:
        results = []
        for rows in [slice(None), labels == 1]:
            np.savez(path, traces=traces[rows], plaintext=plaintext[rows], labels=labels[rows])
            results.append(lg.run(command, path, key=KEY.hex(), target="sbox-out", byte="0,1"))
        assert any("random group" in warning for warning in results[0].warnings)
        if command == "ge":
            assert results[0].curve[-1]["log2_ge"] == pytest.approx(results[1].curve[-1]["log2_ge"])
        else:
            np.testing.assert_allclose(*(getattr(result, name) for result in results), atol=1e-9)


def test_repeated_measurements_of_all_inputs_are_kept():
    capture = simulate_capture(300)
    result = lg.run(
        "attack",
        np.repeat(capture.traces, 4, 0) + np.random.default_rng(0).normal(size=(1200, 21)),
        plaintext=np.repeat(capture.plaintext, 4, 0),
    )
    assert not any("random group" in warning for warning in result.warnings)


@pytest.mark.parametrize("seed", range(3))
def test_significance_holds_with_few_input_values(seed):
    rng = np.random.default_rng(seed)
    plaintext = rng.integers(97, 123, (200, 16), np.uint8)
    noise = rng.normal(0, 0.75, (200, 500))
    for leakage, expected in [
        (aes.HW[aes.SBOX[plaintext ^ KEY_BYTES]], 16),
        (rng.normal(0, 2, 256)[plaintext], 0),
    ]:
        traces = noise + np.pad(leakage, [(0, 0), (0, 484)])
        assert lg.run("attack", traces, plaintext=plaintext).bytes_standing_out == expected


def test_unconfirmed_key_is_printed():
    capture = simulate_capture(200)
    result = lg.run(
        "attack",
        capture.traces,
        plaintext=capture.plaintext,
        ciphertext=capture.ciphertext[::-1],
        budget=0,
    )
    assert result.key_verified is False
    assert f"unconfirmed: {KEY.hex()}" in " ".join(result.summary["verdict"])


@pytest.fixture(name="template_path", scope="module")
def create_template_file(tmp_path_factory):
    path, capture = tmp_path_factory.mktemp("template") / "template.json", simulate_capture(2000, 2)
    lg.run(
        "attack",
        capture.traces,
        plaintext=capture.plaintext,
        key=KEY.hex(),
        method="template",
        save=path,
    )
    return path


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.1, 0), (0.7, 3), (1, -20), (30, 100)])
def test_template_corrects_gain_and_offset(template_path, gain, offset):
    capture = simulate_capture(2000, 2, key=bytes(range(16)), seed=1)
    expected = run_ge(capture, template=template_path, at="10").curve[0]["log2_ge"]
    capture.traces = capture.traces * gain + offset
    result = run_ge(capture, template=template_path, at="10")
    assert result.template["gain"] == pytest.approx(gain, rel=0.03)
    assert result.curve[0]["log2_ge"] == pytest.approx(expected, abs=1)
    assert any("corrected" in warning for warning in result.warnings) == ((gain, offset) != (1, 0))


def test_template_notices_its_profiling_traces(template_path):
    capture = simulate_capture(2000, 2)
    capture.traces[:1500] += np.random.default_rng(1).normal(0, 0.1, (1500, 21))
    with pytest.raises(ValueError, match="trained the template"):
        run_ge(capture, template=template_path)
    attack = lg.run("attack", capture.traces, plaintext=capture.plaintext, template=template_path)
    assert "trained the template" in attack.warnings[0]


def test_saved_state_keeps_all_default_targets(tmp_path):
    capture = simulate_capture(500, target="last-round-xor")
    arguments = save_capture(tmp_path, capture)
    saved = program.run_json("attack", *arguments, "--budget", 0, "--save", tmp_path / "state")
    merged = program.run_json("merge", tmp_path / "state")
    for result in [saved, merged]:
        assert (result["target"], result["key"], result["key_verified"]) == (
            "last-round-xor",
            KEY.hex(),
            True,
        )


@pytest.mark.parametrize("show_key", [False, True])
def test_supplied_key_is_written_only_on_request(tmp_path, show_key):
    arguments = save_capture(tmp_path, simulate_capture(300, leak=NO_LEAK), key=True)
    output = tmp_path / "output"
    result = program.run_json(
        "attack",
        *arguments,
        "--budget",
        0,
        "--save",
        tmp_path / "state",
        "-o",
        output,
        *["--show-key"] * show_key,
    )
    assert result["log2_rank"] > 100
    for name in ["true_subkey", "rank"]:
        assert [name in byte for byte in result["bytes"]] == [show_key] * 16
    assert (output / "true_statistic.npy").exists() == show_key
    assert (KEY.hex().encode() in (tmp_path / "state").read_bytes()) == show_key


def test_state_without_key_refuses_traces_of_another_key(tmp_path):
    states = [tmp_path / "first.state", tmp_path / "second.state"]
    for seed, key in enumerate([KEY, KEY[::-1]]):
        arguments = save_capture(
            tmp_path, simulate_capture(100, key=key, seed=seed), str(seed), key=True
        )
        program.run_json("attack", *arguments, "--save", states[seed])
    assert "true subkeys" in program.run_expecting_error("merge", *states)
    assert "another key" in program.run_expecting_error("attack", *arguments, "--resume", states[0])
