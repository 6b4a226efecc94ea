"""Saving, resuming and merging through the program."""

import signal
import subprocess
import time

import leakgauge as lg
import numpy as np
import pytest
from program import PROGRAM, ROOT, run_expecting_error, run_json
from reference import BASE, BASE_GROUPS, BASE_T


@pytest.fixture(name="halves")
def save_halves(tmp_path):
    """Save two halves of BASE with three columns; return the detect arguments of each."""
    halves = []
    for half in range(2):
        np.save(tmp_path / f"t{half}.npy", BASE[half::2] * [1, 2, 3])
        np.save(tmp_path / f"g{half}.npy", BASE_GROUPS[half::2])
        halves.append((tmp_path / f"t{half}.npy", "--labels", tmp_path / f"g{half}.npy"))
    return halves


def assert_matches_base(result):
    assert (result["traces_used"], result["groups"]) == (8, [4, 4])
    assert result["strongest"]["statistic"] == pytest.approx(BASE_T, abs=1e-6)


def test_resume_and_merge_match_single_run(halves, tmp_path):
    states = tmp_path / "a", tmp_path / "b"
    for half, state in zip(halves, states, strict=True):
        run_json("detect", *half, "--save", state, "--window", "1:3")
    assert_matches_base(run_json("merge", *states, "--save", tmp_path / "both"))
    halves[0][0].unlink()
    assert_matches_base(run_json("detect", *halves[1], "--resume", states[0], "--save", states[0]))
    for state in states[0], tmp_path / "both":
        resumed = run_json("detect", "--resume", state, "--alpha", 0.5)
        assert_matches_base(resumed)
        assert resumed["leaking_samples"] == [1, 2]


def test_state_with_one_group_is_saved(tmp_path):
    for group in range(2):
        np.save(tmp_path / "t.npy", BASE[group == BASE_GROUPS])
        np.save(tmp_path / "g.npy", np.full(4, group))
        result = run_json(
            "detect",
            tmp_path / "t.npy",
            "--labels",
            tmp_path / "g.npy",
            "--save",
            tmp_path / str(group),
        )
        assert "no result yet" in result["summary"]["verdict"][0]
    assert_matches_base(run_json("merge", tmp_path / "0", tmp_path / "1"))


def test_merge_and_resume_reject_incompatible_states(halves, tmp_path):
    run_json("detect", *halves[0], "--save", tmp_path / "a", "--window", "0:2")
    run_json("detect", *halves[1], "--save", tmp_path / "b", "--window", "1:3")
    run_json("snr", *halves[1], "--save", tmp_path / "c", "--window", "0:2")
    assert "0:2" in run_expecting_error("merge", tmp_path / "a", tmp_path / "b")
    assert "snr" in run_expecting_error("merge", tmp_path / "a", tmp_path / "c")
    assert "1:3" in run_expecting_error(
        "detect", *halves[1], "--resume", tmp_path / "a", "--window", "1:3"
    )
    assert "--order 1" in run_expecting_error(
        "detect", *halves[1], "--resume", tmp_path / "a", "--order", 2
    )


def test_merge_and_resume_reject_duplicate_traces(halves, tmp_path):
    state = tmp_path / "state"
    run_json("detect", *halves[0], "--save", state)
    original_bytes = state.read_bytes()
    copy = tmp_path / "copy.npy"
    copy.write_bytes(halves[0][0].read_bytes())
    assert "already" in run_expecting_error(
        "detect", copy, *halves[0][1:], "--resume", state, "--save", state
    )
    assert "already" in run_expecting_error("merge", state, state)
    assert state.read_bytes() == original_bytes


def test_merge_rejects_corrupt_state(halves, tmp_path):
    state = tmp_path / "state"
    run_json("detect", *halves[0], "--save", state)
    state_bytes = state.read_bytes()
    for offset in range(8, len(state_bytes), 37):
        state.write_bytes(
            state_bytes[:offset] + bytes([state_bytes[offset] ^ 1]) + state_bytes[offset + 1 :]
        )
        assert "damaged" in run_expecting_error("merge", state)
        state.write_bytes(state_bytes[:offset])
        assert "damaged" in run_expecting_error("merge", state)
    assert "not a state" in run_expecting_error("merge", halves[0][0])


def test_sigkill_during_save_preserves_previous_state(tmp_path):
    state = tmp_path / "state"
    for seed in range(2):
        run_json(
            "simulate",
            "-o",
            tmp_path / f"{seed}.npy",
            "--traces",
            500,
            "--samples",
            3000,
            "--seed",
            seed,
        )
    run_json("snr", tmp_path / "0.npy", "--target", "plaintext", "--save", state)
    original_bytes = state.read_bytes()
    with subprocess.Popen(
        [PROGRAM, "snr", tmp_path / "1.npy", "--resume", state, "--save", state]
    ) as process:
        while not is_nonempty_file(tmp_path / f"state.{process.pid}.part"):
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGKILL)
    assert state.read_bytes() == original_bytes
    assert run_json("merge", state)["traces_used"] == 500


def is_nonempty_file(path):
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("test", ["t", "t2d", "cmi", "anova"])
def test_merge_reads_format_1_states(test):
    """Each state file contains BASE and its square, as int16 for t and float32 for the others."""
    result = run_json("merge", ROOT / f"tests/states/format1-{test}.state")
    traces = np.c_[BASE, BASE**2].astype("f4")
    expected = lg.detect(traces, labels=BASE_GROUPS, test=test).strongest.statistic
    assert (result["traces_used"], result["strongest"]["statistic"]) == (8, pytest.approx(expected))
