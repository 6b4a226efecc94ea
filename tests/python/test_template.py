"""Template attacks: key recovery, perceived information and template files."""

import json

import aes
import leakgauge as lg
import numpy as np
import program
import pytest
import simulated_captures
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from simulated_captures import KEY


def run_template_attack(capture, **options):
    options = {"key": capture.key.hex(), "budget": 0, **options}
    return lg.run(
        "attack", capture.traces, plaintext=capture.plaintext, method="template", **options
    )


def compute_reference_scores(traces, values, classes, candidate_intermediates, per_class=False):
    """Profile a Gaussian template on the first half; score the second as traces x candidates."""
    half = len(traces) // 2
    groups = [traces[:half][classes[values[:half]] == c] for c in range(classes.max() + 1)]
    pooled = np.cov(np.vstack([group - group.mean(0) for group in groups]).T)
    densities = [
        multivariate_normal(g.mean(0), np.cov(g.T) if per_class else pooled) for g in groups
    ]
    scores = np.array([density.logpdf(traces[half:]) for density in densities]).T[:, classes]
    scores -= logsumexp(scores, axis=1, keepdims=True) - np.log(256)
    return np.take_along_axis(scores, candidate_intermediates[half:].astype(int), axis=1)


@pytest.mark.parametrize(
    ("model", "covariance"), [("hw", "pooled"), ("id", "pooled"), ("bit0", "per-class")]
)
def test_scores_match_reference_template(model, covariance):
    capture, rng = simulated_captures.simulate_capture(60000), np.random.default_rng(7)
    values = capture.values[:, 0]
    classes = {"hw": aes.HW, "id": np.arange(256), "bit0": np.arange(256) & 1}[model]
    means = rng.normal(size=(256, 3)) if model == "id" else classes[:, None] * [0.5, -0.2, 0.1]
    noise_scale = 1 + (covariance == "per-class") * classes[values, None]
    noise = rng.normal(size=(60000, 3)) @ [[1, 0.5, 0], [0, 1, -0.7], [0.3, 0, 2]]
    capture.traces = means[values] + noise_scale * noise
    candidate_intermediates = simulated_captures.compute_candidate_intermediates(
        "sbox-out", capture.plaintext, None, 0
    )
    expected = compute_reference_scores(
        capture.traces, values, classes, candidate_intermediates, covariance == "per-class"
    )
    result = run_template_attack(capture, byte=0, model=model, covariance=covariance, points=3)
    np.testing.assert_allclose(result.scores[0], expected.sum(0), rtol=0.05)
    information = expected[:, KEY[0]].mean() / np.log(2)
    assert result.template["perceived_information"] == pytest.approx(information, rel=0.01)


WEIGHTED_BIT_LEAKAGE = simulated_captures.unpack_bits(simulated_captures.CANDIDATES) @ [
    2,
    -2,
    1,
    -1,
    0.5,
    -0.5,
    1,
    -1,
]
RANDOM_LEAKAGE = np.random.default_rng(8).normal(0, 1.5, 256)


@pytest.mark.parametrize(
    ("leakage", "model"), [(aes.HW, "hw"), (WEIGHTED_BIT_LEAKAGE, "bits"), (RANDOM_LEAKAGE, "id")]
)
def test_validation_selects_leakage_model(leakage, model):
    result = run_template_attack(
        simulated_captures.simulate_capture(6000, leak=leakage, samples=90)
    )
    assert (result.template["model"], result.key, result.bytes_standing_out) == (
        model,
        KEY.hex(),
        16,
    )
    assert [samples[0] for samples in result.template["samples"]] == list(range(2, 18))
    assert (result.template["trained_on"], result.template["scored"]) == (3000, 3000)
    channel_capacity = np.log2(1 + leakage.var()) / 2  # of a Gaussian channel
    assert (
        0.8 * channel_capacity < result.template["perceived_information"] < channel_capacity + 0.02
    )


def test_validation_selects_per_class_covariance_for_variance_leak():
    capture = simulated_captures.simulate_capture(20000)
    capture.traces = np.random.default_rng(1).normal(size=(20000, 4))
    capture.traces[:, 2] *= 1 + aes.HW[capture.values[:, 0]] / 2
    result = run_template_attack(capture, byte=0)
    assert (result.template["covariance"], result.subkeys) == ("per-class", "2b")


def test_attack_set_does_not_affect_template():
    capture = simulated_captures.simulate_capture(1000, 2)
    before = run_template_attack(capture).template
    capture.traces[500:] = np.random.default_rng(1).normal(4, 2, (500, 21))
    after = run_template_attack(capture)
    for name in ["model", "points", "samples", "shrinkage", "validated_information"]:
        assert after.template[name] == before[name]
    assert after.bytes_standing_out == 0
    assert after.template["perceived_information"] < 0


def test_template_recovers_long_key_from_two_rounds():
    capture = simulated_captures.simulate_capture(400, target="last-round", key=bytes(range(32)))
    result = run_template_attack(capture, ciphertext=capture.ciphertext)
    assert (result.target, result.key, result.key_verified) == (
        "last-round",
        capture.key.hex(),
        True,
    )


def test_perceived_information_is_zero_without_leak():
    result = run_template_attack(
        simulated_captures.simulate_capture(4000, leak=np.zeros(256), samples=300)
    )
    assert result.bytes_standing_out == 0
    assert -0.02 < result.template["perceived_information"] < 0.001


@pytest.mark.parametrize("model", [None, "hw"])
def test_plaintext_leak_yields_no_significant_subkey(model):
    capture = simulated_captures.simulate_capture(20000, leak=np.zeros(256))
    capture.traces[:, :16] += aes.HW[capture.plaintext]
    result = run_template_attack(capture, model=model)
    assert result.bytes_standing_out == 0
    assert result.template["perceived_information"] < 0.001


@pytest.mark.parametrize("cpu_level", program.CPU_LEVELS)
def test_template_is_invariant_to_cpu_level_threads_and_memory(cpu_level):
    capture = simulated_captures.simulate_capture(1501, leak=RANDOM_LEAKAGE, samples=131)
    options = {"byte": "1,2", "model": "id", "points": 19}
    expected = run_template_attack(capture, cpu="scalar", threads=1, **options)
    result = run_template_attack(capture, cpu=cpu_level, threads=3, **options)
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-5, atol=1e-3)
    assert (
        run_template_attack(capture, cpu=cpu_level, memory="1MB", **options).subkeys
        == KEY[1:3].hex()
    )


def test_template_rejects_constant_traces_and_accepts_duplicate_columns():
    capture = simulated_captures.simulate_capture(400, 0)
    capture.traces = capture.traces[:, [2, 2, 2, 0]]
    for covariance in ["pooled", "per-class"]:
        result = run_template_attack(capture, byte=0, points=3, covariance=covariance)
        assert result.subkeys == "2b"
        assert np.isfinite(result.scores).all()
    capture.traces = np.zeros((400, 5))
    with pytest.raises(ValueError, match="each of the 5 samples is constant"):
        run_template_attack(capture)


def test_empty_class_has_nonzero_probability_and_warning():
    traces = np.array([-1, 1, 3, 5, 8, 4.0])[:, None]
    labels = np.array([0, 0, 1, 1, 2, 1])
    result = lg.run("attack", traces, labels=labels, method="template", model="id", train=5)
    assert result.scores[0, 1] > result.scores[0, 0]
    assert result.scores[0, 3] > -20
    assert "classes are empty" in result.warnings[0]
    with pytest.raises(ValueError, match="row 2 holds 300"):
        lg.run("attack", traces, labels=np.array([0, 0, 300, 1, 2, 1]), method="template", train=5)


def test_non_finite_values_do_not_corrupt_scores():
    capture = simulated_captures.simulate_capture(600)
    capture.traces[[280, 450], 2] = np.inf
    result = run_template_attack(capture)
    assert result.key == KEY.hex()
    assert "infinite" in result.warnings[0]


@pytest.fixture(name="template_path")
def create_template_file(tmp_path):
    """Save a template profiled with random keys, and return its path."""
    capture, path = simulated_captures.simulate_capture(2000), tmp_path / "template.json"
    key_differences = np.random.default_rng(2).integers(0, 256, (2000, 16), np.uint8)
    capture.plaintext ^= key_differences
    result = run_template_attack(
        capture, key=np.frombuffer(KEY, np.uint8) ^ key_differences, save=path
    )
    assert (result.template["trained_on"], result.key) == (2000, None)
    return path


def test_saved_template_recovers_different_key(tmp_path, template_path):
    attack_capture = simulated_captures.simulate_capture(30, key=bytes(range(16)), seed=9)
    result = program.run_json(
        "attack",
        *simulated_captures.save_capture(tmp_path, attack_capture),
        "--template",
        template_path,
    )
    assert (result["key"], result["key_verified"]) == (attack_capture.key.hex(), True)
    assert result["template"]["scored"] == 30
    files = [
        *simulated_captures.save_capture(tmp_path, attack_capture),
        "--key",
        attack_capture.key.hex(),
    ]
    curve = program.run_json("ge", *files, "--template", template_path, "--at", "1,15")["curve"]
    assert curve[0]["log2_ge"] > 64 > curve[1]["log2_ge"]


def test_saved_template_reproduces_scores(tmp_path):
    capture, path = (
        simulated_captures.simulate_capture(3000, leak=RANDOM_LEAKAGE),
        tmp_path / "template.json",
    )
    direct = run_template_attack(capture, train=2000, save=path, every=300)
    assert [step["traces"] for step in direct.history] == [300, 600, 900, 1000]
    capture.traces, capture.plaintext = capture.traces[2000:], capture.plaintext[2000:]
    np.testing.assert_allclose(
        run_template_attack(capture, template=path, byte="4-6").scores, direct.scores[4:7]
    )


def test_attack_rejects_incompatible_or_corrupt_template(tmp_path, template_path):
    def get_attack_error(capture, *options):
        return program.run_expecting_error(
            "attack",
            *simulated_captures.save_capture(tmp_path, capture),
            "--template",
            template_path,
            *options,
        )

    message = get_attack_error(simulated_captures.simulate_capture(30, samples=40))
    assert "21 samples" in message
    assert "these have 40" in message
    capture = simulated_captures.simulate_capture(30)
    assert "trained for sbox-out, not for last-round" in get_attack_error(
        capture, "--target", "last-round"
    )
    document = json.loads(template_path.read_text())
    document["template"]["means"][0] += 1
    template_path.write_text(json.dumps(document))
    assert "checksum" in get_attack_error(capture)
    template_path.write_text(json.dumps(document | {"format": 2}))
    assert "format 2" in get_attack_error(capture)
    template_path.write_text(json.dumps(document)[:500])
    assert "not a whole template" in get_attack_error(capture)


def test_template_recovers_chipwhisperer_key_from_50_traces(data_directory):
    traces, plaintext = simulated_captures.load_chipwhisperer_capture(data_directory)
    result = lg.run("attack", traces, plaintext=plaintext, key=KEY.hex(), method="template")
    assert result.template["model"] == "hw"
    assert result.key == KEY.hex()


def test_default_template_outperforms_linear_template_on_dpav2(data_directory):
    path = data_directory / "dpav2" / "dpa_v2_sub.ets"
    result = program.run_json("ge", path, "--at", "100,500,1000,2000,5000")
    assert (result["template"]["target"], result["template"]["trained_on"]) == (
        "last-round-xor",
        10000,
    )
    entropy = np.array([point["log2_ge_raw"] for point in result["curve"]])
    assert (entropy <= [122.0, 108.1, 92.4, 65.1, 23.2]).all()


@pytest.mark.parametrize(("leakage", "is_key_wrong"), [("hw", True), ("hw", False), ("none", True)])
def test_ge_warns_when_traces_contradict_the_key(tmp_path, leakage, is_key_wrong):
    key = bytes.fromhex(
        lg.simulate(tmp_path / "a.npy", traces=2000, samples=40, snr=0.1, leakage=leakage).key
    )
    result = lg.guessing_entropy(
        traces=np.load(tmp_path / "a.npy"),
        plaintext=np.load(tmp_path / "a_plaintext.npy"),
        key=key[::-1] if is_key_wrong else key,
        at=10,
    )
    has_warning = any("contradict the given key" in warning for warning in result.warnings)
    assert has_warning == (is_key_wrong and leakage == "hw")
