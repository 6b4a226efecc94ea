"""A resumed or merged result equals one run over the same traces, or is refused."""

import subprocess
import time
import zipfile
from pathlib import Path

import leakgauge as lg
import numpy as np
import pytest
import scipy.stats
from program import PROGRAM, ROOT, run_json


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_capture(seed, trace_count=300, effect=8):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, trace_count, dtype="u1")
    traces = rng.normal(0, 10, (trace_count, 20)) + effect * np.outer(labels, np.arange(20) == 5)
    return traces.round().astype("i2"), labels


def save_capture(stem, traces, labels):
    np.save(f"{stem}.npy", traces)
    np.save(f"{stem}_labels.npy", labels)
    return f"{stem}.npy"


def run_until_killed(arguments, delay):
    with subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.DEVNULL) as process:
        time.sleep(delay)
        process.kill()


@pytest.mark.parametrize("seed", range(8))
def test_random_save_resume_merge_and_kill_sequence(seed):
    rng = np.random.default_rng(seed)
    parts = [generate_capture([seed, i], rng.integers(20, 400)) for i in range(7)]
    files = [save_capture(f"part{i}", *part) for i, part in enumerate(parts)]
    inputs = {path: path.read_bytes() for path in Path().iterdir()}
    states = set()
    for file in files:
        state = f"state{rng.integers(3)}"
        arguments = ["detect", file, "--state", state, "--order", "2"]
        if rng.random() < 0.5:
            run_until_killed(arguments, rng.uniform(0, 0.03))
        # The killed run either added the file or changed nothing.
        rerun = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
        assert rerun.returncode == 0 or "already" in rerun.stderr
        states.add(state)
        if len(states) > 1 and rng.random() < 0.4:
            target, source = rng.permutation(sorted(states))[:2]
            lg.merge(target, source, save=target)
            Path(source).unlink()
            states.remove(source)
    result, expected = lg.merge(*sorted(states)), lg.detect(files, order=2)
    traces, labels = map(np.concatenate, zip(*parts, strict=True))
    welch = scipy.stats.ttest_ind(traces[labels == 0], traces[labels == 1], equal_var=False)
    np.testing.assert_allclose(result.statistic[0], welch.statistic, atol=1e-9)
    np.testing.assert_allclose(result.statistic, expected.statistic, atol=1e-9)
    assert (result.traces_used, result.verdict) == (len(traces), expected.verdict)
    assert {path: path.read_bytes() for path in inputs} == inputs


def test_label_names_keep_their_numbers():
    for first_label, stem in enumerate("ab"):
        traces, labels = generate_capture(first_label)
        labels[0] = first_label
        np.savetxt(f"{stem}.csv", np.c_[np.where(labels, "on", "off"), traces], "%s", ",")
        lg.detect(f"{stem}.csv", save=stem)
    expected = lg.detect("a.csv", "b.csv").statistic
    np.testing.assert_allclose(lg.detect("b.csv", resume="a").statistic, expected)
    with pytest.raises(ValueError, match="label"):
        lg.merge("a", "b")


def test_grown_file_counts_each_trace_once():
    traces, labels = generate_capture(0, 3000)
    for count in 50, 2000, 3000:
        result = lg.detect(save_capture("a", traces[:count], labels[:count]), state="state")
        assert result.traces_used == count
    np.testing.assert_array_equal(result.statistic, lg.detect("a.npy").statistic)


@pytest.mark.parametrize("fault", ["offset", "duplicates", "order", "type"])
def test_checks_between_files_match_one_run(fault):
    (first, first_labels), (second, second_labels) = (generate_capture(i, 1000, 0) for i in (0, 1))
    if fault == "offset":
        second += 20
    elif fault == "duplicates":
        second[500:] = first[500:]
    elif fault == "order":
        first_labels.sort()
    else:
        second = second.astype("f4")
    files = save_capture("a", first, first_labels), save_capture("b", second, second_labels)
    expected = lg.detect(*files).warnings
    lg.detect(files[0], save="first")
    lg.detect(files[1], save="second")
    assert lg.detect(files[1], resume="first", save="both").warnings == expected != []
    assert lg.merge("first", "second").warnings == lg.detect(resume="both").warnings == expected
    assert lg.Detector.from_bytes(Path("both").read_bytes()).result().warnings == expected


def test_threshold_is_kept_until_alpha_replaces_it():
    assert not lg.detect(save_capture("a", *generate_capture(0)), threshold=12, save="state").leak
    assert not lg.detect(resume="state").leak
    assert not lg.merge("state").leak
    assert lg.detect(resume="state", alpha=0.01).leak


@pytest.mark.parametrize(
    ("command", "array"), [("detect", "history"), ("attack", "history_scores")]
)
@pytest.mark.parametrize("step", [70, 100])
def test_history_continues_across_runs(command, array, step):
    files = [f"{seed}.h5" for seed in range(3)]
    options = {"byte": 0, "target": "sbox-out"}
    for seed, file in enumerate(files):
        lg.simulate(file, traces=200, samples=20, seed=seed, key=bytes(16), adc=12)
        result = lg.run(command, file, state="state", every=None if seed else step, **options)
    expected = lg.run(command, files, every=step, **options)
    for actual in result, lg.merge("state"):
        assert actual.history_traces == expected.history_traces
        np.testing.assert_allclose(actual.arrays[array], expected.arrays[array], rtol=1e-5)


def test_resume_reuses_fitted_alignment():
    rng = np.random.default_rng(0)
    pattern = 100 * rng.normal(size=60)
    for stem in "ab":
        traces = [np.roll(pattern, shift) for shift in rng.integers(-3, 4, 300)]
        save_capture(stem, traces + rng.normal(size=(300, 60)), rng.integers(0, 2, 300))
    lg.detect("a.npy", align=(20, 40), max_shift=8, save="state")
    expected = lg.detect("a.npy", "b.npy", align=(20, 40), max_shift=8).statistic
    np.testing.assert_allclose(lg.detect("b.npy", resume="state").statistic, expected, atol=1e-4)


def test_files_of_version_0_1_open_whole():
    """The archive holds what version 0.1.0 read and wrote."""
    with zipfile.ZipFile(ROOT / "tests/states/version-0.1.0.zip") as archive:
        archive.extractall()
    for command, array in ("detect", "statistic"), ("snr", "snr"), ("attack", "scores"):
        state = f"{command}.state"
        saved = np.load(f"{command}/{array}.npy")
        np.testing.assert_allclose(lg.merge(state).arrays[array], saved, rtol=1e-6, atol=1e-9)
        with pytest.raises(ValueError, match="already"):
            lg.run(command, "first.h5", resume=state)
        lg.run(command, "second.h5", state=state)
        expected = lg.run(command, "first.h5", "second.h5", target="sbox-out", byte=0)
        actual = lg.merge(state).arrays[array]
        np.testing.assert_allclose(actual, expected.arrays[array], rtol=1e-5, atol=1e-9)
        assert run_json("report", command)["saved_figures"]
        lg.run(command, "second.h5", target="sbox-out", byte=0, output=command)
    attack = lg.attack("second.h5", template="template.json")
    assert attack.to_dict()["bytes"][0]["rank"] == 1
    lg.attack("first.h5", method="template", target="sbox-out", byte=0, save="template.json")


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 9.9e37])
def test_invalid_trace_in_a_batch_does_not_spoil_the_state(invalid_value):
    traces, labels = generate_capture(0)
    test = lg.TTest().update(np.full(20, invalid_value), 0).update(traces[:100], labels[:100])
    test.update(np.r_[traces[100:], np.full((1, 20), invalid_value)], np.r_[labels[100:], 1])
    result = lg.TTest.from_bytes(test.to_bytes()).result()
    np.testing.assert_allclose(result.statistic, lg.detect(traces, labels=labels).statistic)
    assert "left out 2 of the traces" in result.warnings[0]


def test_shifted_labels_stay_inconclusive_in_the_state():
    traces, labels = generate_capture(0, 2000)
    file = save_capture("a", traces, np.roll(labels, 1))
    assert lg.detect(file, save="state", alpha=0.001).verdict == "inconclusive"
    assert lg.merge("state").verdict == lg.detect(resume="state").verdict == "inconclusive"


def test_later_verdicts_use_a_stricter_threshold():
    files = [save_capture(stem, *generate_capture(i, effect=0)) for i, stem in enumerate("ab")]
    first = lg.detect(files[0], state="state").log10_p_threshold
    assert first == lg.merge("state").log10_p_threshold == lg.detect(files[0]).log10_p_threshold
    second = lg.detect(files[1], state="state").log10_p_threshold
    assert second == lg.merge("state").log10_p_threshold < first
