"""CPA with the user's predictions, against NumPy."""

import aes
import leakgauge as lg
import numpy as np
import program
import pytest
from scipy.special import expit, softmax
from simulated_captures import KEY, simulate_capture, unpack_bits


def compute_correlations(predictions, traces):
    count = predictions.shape[1]
    return np.corrcoef(predictions.T, traces.T)[:count, count:]


@pytest.mark.parametrize("cpu_level", program.CPU_LEVELS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", ">f8"])
def test_hypotheses_match_pearson_r(cpu_level, dtype):
    rng = np.random.default_rng(0)
    hypotheses = rng.uniform(0, 100, (601, 3, 37)).astype(dtype)
    traces = 3000 + rng.normal(0, 30, (601, 531))
    traces[:, [4, 200, 530]] += hypotheses[:, [0, 1, 2], [5, 36, 0]]
    result = lg.run("attack", traces, hypotheses=hypotheses, cpu=cpu_level)
    assert [(byte["subkey"], byte["sample"]) for byte in result.bytes] == [
        (5, 4),
        (36, 200),
        (0, 530),
    ]
    expected = compute_correlations(hypotheses.reshape(601, -1), traces).reshape(3, 37, -1)
    np.testing.assert_allclose(result.guess_statistic, expected, atol=1e-12)
    np.testing.assert_allclose(result.envelope[1], abs(expected[1, :36]).max(0))


def test_hypotheses_are_invariant_to_threads_and_memory_limit():
    rng = np.random.default_rng(1)
    hypotheses, traces = rng.normal(size=(300, 1000)), rng.normal(size=(300, 200))
    expected = lg.run("attack", traces, hypotheses=hypotheses, threads=1)
    actual = lg.run("attack", traces, hypotheses=hypotheses, threads=3, memory="1MB")
    np.testing.assert_array_equal(actual.scores, expected.scores)
    assert expected.bytes_standing_out == 0


def test_hypotheses_with_cpa2_match_centred_products():
    rng = np.random.default_rng(2)
    hypotheses, traces = rng.normal(size=(2000, 20)), rng.normal(5, 1, (2000, 6))
    traces[:, 4] += (traces[:, 1] - 5) * hypotheses[:, 7]
    result = lg.run("attack", traces, hypotheses=hypotheses, method="cpa2")
    assert [result.bytes[0][name] for name in ["subkey", "sample", "second_sample"]] == [7, 1, 4]
    centred, (x, y) = traces - traces.mean(0), np.triu_indices(6)
    expected = compute_correlations(hypotheses, centred[:, x] * centred[:, y])
    np.testing.assert_allclose(result.guess_statistic[0], expected, atol=1e-6)


@pytest.mark.parametrize("form", ["hypotheses", "integer table", "real table"])
def test_attack_recovers_ml_kem_coefficient(form):
    rng = np.random.default_rng(3)
    products = np.outer(np.arange(400), np.arange(3329)) % 3329
    weights = (products[..., None].astype(np.uint16) >> np.arange(12, dtype=np.uint16) & 1).sum(
        2, np.uint8
    )
    inputs = rng.integers(0, 400, 300)
    traces = rng.normal(size=(300, 10))
    traces[:, 6] += weights[inputs, 2718]
    options = {
        "hypotheses": {"hypotheses": weights[inputs]},
        "integer table": {"intermediates": products, "labels": inputs},
        "real table": {"intermediates": weights / 2, "labels": inputs},
    }[form]
    result = lg.run("attack", traces, key="0a9e", **options)
    assert (result.bytes[0]["subkey"], result.subkeys, result.log2_rank) == (2718, "0a9e", 0)
    assert result.bytes[0]["statistic"] == pytest.approx(
        np.corrcoef(weights[inputs, 2718], traces[:, 6])[0, 1]
    )


def test_attack_takes_256_subkeys():
    rng = np.random.default_rng(4)
    hypotheses, secret = rng.normal(size=(200, 256, 5)), rng.integers(0, 5, 256)
    result = lg.run(
        "attack",
        hypotheses[:, np.arange(256), secret] + rng.normal(size=(200, 256)),
        hypotheses=hypotheses,
    )
    assert [byte["subkey"] for byte in result.bytes] == secret.tolist()


@pytest.mark.parametrize(
    ("rows", "value", "options", "message"),
    [
        (49, 0, {}, "a row for each of the 50 traces"),
        (50, np.nan, {}, "candidate 2 are infinite or NaN"),
        (50, 0, {"method": "mia"}, "takes --method cpa or cpa2"),
        (50, 0, {"model": "hw"}, "does not apply"),
    ],
)
def test_attack_rejects_invalid_hypotheses(rows, value, options, message):
    rng = np.random.default_rng(5)
    hypotheses = rng.normal(size=(rows, 4))
    hypotheses[9, 2] = value
    with pytest.raises(ValueError, match=message):
        lg.run("attack", rng.normal(size=(50, 3)), hypotheses=hypotheses, **options)


@pytest.mark.parametrize("model", ["id", "hw", "bits"])
def test_attack_recovers_unknown_key_from_predictions(model):
    capture, rng = simulate_capture(200), np.random.default_rng(6)
    classes = {"id": np.eye(256), "hw": np.eye(9)[aes.HW], "bits": unpack_bits(np.arange(256))}[
        model
    ]
    outputs = classes[capture.values]
    logits = outputs + rng.normal(size=outputs.shape) - 0.5
    log_likelihoods = logits[:, 3] @ classes.T
    posteriors = expit(logits) if model == "bits" else softmax(logits + np.log(classes.sum(0)), 2)
    result = lg.run("attack", predictions=posteriors, **capture.get_texts(), target="sbox-out")
    assert (result.method, result.model, result.key, result.key_verified) == (
        "predictions",
        model,
        KEY.hex(),
        True,
    )
    values = aes.SBOX[capture.plaintext[:, [3]] ^ np.arange(256)]
    expected = np.take_along_axis(log_likelihoods, values.astype(int), 1).sum(0)
    np.testing.assert_allclose(
        result.scores[3] - result.scores[3, 0], expected - expected[0], atol=1e-3
    )
    noise = lg.run(
        "attack", predictions=posteriors[::-1], plaintext=capture.plaintext, target="sbox-out"
    )
    assert noise.bytes_standing_out == 0


def test_template_on_hypotheses_gives_information_and_guessing_entropy():
    rng = np.random.default_rng(7)
    hypotheses = rng.normal(size=(4000, 2, 300))
    traces = rng.normal(size=(4000, 30))
    traces[:, [3, 4]] += 0.3 * hypotheses[:, 0, [299]] + rng.normal(size=(4000, 1))
    traces[:, 20] -= 0.3 * hypotheses[:, 1, 5]
    options = {"hypotheses": hypotheses, "key": "012b0005"}
    attack = lg.run("attack", traces, method="template", **options)
    assert (attack.subkeys, attack.template["samples"][1][0]) == ("012b0005", 20)
    snr = np.array([0.09 / 1.5, 0.09])  # the two samples of subkey 0 share half of their noise
    np.testing.assert_allclose(attack.template["byte_information"], np.log2(1 + snr) / 2, atol=0.02)
    curve = lg.run("ge", traces, at="1,1000", attacks=0, **options).curve
    assert 14 < curve[0]["log2_ge"] < np.log2(300**2 / 2)
    assert curve[1]["log2_ge"] < 0.1
