"""No command replaces an input or a foreign file, and no output discloses a supplied key."""

import fcntl
import json
import os
import resource
import signal
import stat
import subprocess
import time
from pathlib import Path

import leakgauge as lg
import numpy as np
import pytest
from program import PROGRAM, run_expecting_error, run_json, run_program
from test_report import ReportParser

KEY = "8f1c2a6e5b9d4073c1e8f6a2d5b7903e"
MANIFEST = ".leakgauge-manifest"


@pytest.fixture(autouse=True)
def enter_directory_with_captures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, stem in enumerate("ab"):
        save_capture(stem, seed)
    old_umask = os.umask(0o022)
    yield
    os.umask(old_umask)


def save_capture(stem, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, 400, dtype="u1")
    np.save(f"{stem}.npy", rng.normal(size=(400, 12)) + np.outer(labels, np.arange(12) == 5))
    np.save(f"{stem}_labels.npy", labels)


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def assert_refused(command_line, reason):
    before = read_tree()
    assert reason in run_expecting_error(*command_line.split(), status=2)
    assert read_tree() == before


@pytest.mark.parametrize("target", ["a.npy", "a_labels.npy", "symbolic", "hard"])
def test_force_never_replaces_input(target):
    Path("symbolic").symlink_to("a.npy")
    Path("hard").hardlink_to("a_labels.npy")
    assert_refused(f"detect a.npy --save {target} --force", "is an input")
    with pytest.raises(ValueError, match="is an input"):
        lg.detect("a.npy", save=target, force=True)


def test_output_never_replaces_input_that_leakgauge_wrote():
    lg.simulate("traces.npy", traces=200, samples=20)
    assert_refused("ge traces.npy -o . --force", "is an input")
    assert run_json("info", "traces.npy", "-o", ".")["traces_used"] == 200


def test_output_refuses_capture_directory():
    Path("set").mkdir()
    save_capture("set/0", 0)
    assert_refused("detect set -o set --force", "is an input")
    assert run_json("detect", "set", "-o", "set/out")["traces_used"] == 400


@pytest.mark.parametrize("name", ["report.html", "result.json", "statistic.npy", "detection.svg"])
def test_foreign_or_modified_output_requires_force(name):
    Path("out").mkdir()
    Path("out", name).write_text("notes")
    assert_refused("detect missing.npy -o out", "did not write it")  # before any input is read
    run_json("detect", "a.npy", "-o", "out", "--force")
    run_json("detect", "b.npy", "--order", 2, "-o", "out")
    contents = bytearray(Path("out", name).read_bytes())
    contents[-2] ^= 1
    Path("out", name).write_bytes(contents)
    assert_refused("detect a.npy -o out", "was modified")


def test_directory_without_manifest_is_recognised():
    run_json("detect", "a.npy", "--tvla", "-o", "out", "--figures", "svg,png,pdf")
    Path("out", MANIFEST).unlink()
    run_json("detect", "b.npy", "-o", "out")
    run_json("detect", "b.npy", "--tvla", "-o", "out", "--figures", "png,pdf")
    Path("out", MANIFEST).unlink()
    np.save("out/statistic.npy", np.zeros((1, 12)))
    assert_refused("detect a.npy -o out", "did not write it")


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_simulate_replaces_only_its_own_files(name):
    Path("a.h5").write_text("capture")
    assert_refused(f"simulate -o {name} --traces 50", "did not write it")
    for options in {"force": True, "fixed_vs_random": True}, {"seed": 2}:
        lg.simulate(name, traces=50, **options)
    assert Path("a_labels.npy").exists() == (name == "a.h5")


def test_simulate_keeps_foreign_side_file():
    Path("a.npy").unlink()
    assert_refused("simulate -o a.npy --traces 50", "a_labels.npy")


def test_state_is_replaced_only_by_resume_or_merge():
    run_json("detect", "a.npy", "--save", "first")
    run_json("detect", "b.npy", "--save", "second")
    assert_refused("detect b.npy --save first", "--force")
    assert_refused("detect b.npy --resume first --save second", "--force")
    assert_refused("merge first second --save b.npy", "--force")
    assert run_json("merge", "first", "second", "--save", "second")["traces_used"] == 800
    assert lg.detect("b.npy", save="first", force=True).traces_used == 400


def test_resume_follows_link_and_keeps_permissions():
    run_json("detect", "a.npy", "--save", "state")
    Path("state").chmod(0o640)
    Path("latest").symlink_to("state")
    run_json("detect", "b.npy", "--resume", "latest", "--save", "latest")
    assert (lg.merge("state").traces_used, get_mode("state")) == (800, 0o640)
    assert Path("latest").is_symlink()


def start_resume(stem):
    return subprocess.Popen(
        [PROGRAM, "detect", f"{stem}.npy", "--resume", "state", "--save", "state"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_until_state_is_open(process):
    while process.poll() is None:
        descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
        if any(os.path.realpath(path).endswith("/state") for path in descriptors):
            return
        time.sleep(0.001)
    pytest.fail("the process did not wait for the lock")


def test_concurrent_resumes_wait_for_lock():
    run_json("detect", "a.npy", "--save", "state")
    for seed, stem in enumerate("cde", 2):
        save_capture(stem, seed)
    with Path("state").open() as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        processes = [start_resume(stem) for stem in "bcde"]
        for process in processes:
            wait_until_state_is_open(process)
        processes[0].send_signal(signal.SIGHUP)
        processes[0].wait()
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [130, 0, 0, 0]
    assert lg.merge("state").traces_used == 1600


@pytest.mark.parametrize(
    ("size_limit", "message", "trace_count"),
    [(100, "state was not changed", 400), (20_000, "state was saved", 800)],
)
def test_failed_run_reports_whether_state_was_replaced(size_limit, message, trace_count):
    run_json("detect", "a.npy", "--save", "state")
    assert message in run_expecting_error(
        *["detect", "b.npy", "--resume", "state", "--save", "state", "-o", "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )
    assert lg.merge("state").traces_used == trace_count
    assert not list(Path().rglob("*.part"))


def test_supplied_key_is_written_only_with_show_key():
    lg.simulate("safe.h5", leakage="none", traces=300, samples=20, key=KEY)
    for directory, options in ("hidden", []), ("shown", ["--show-key"]):
        result = run_json(
            *["snr", "safe.h5", "--target", "sbox-out", "--key", KEY, "-o", directory],
            *["--save", f"{directory}/state", *options],
        )
        files = [path for path in Path(directory).iterdir() if KEY.encode() in path.read_bytes()]
        assert bool(files) == (KEY in json.dumps(result)) == bool(options)
        assert all(get_mode(path) == 0o600 for path in files)
    assert '--key "$KEY"' in ReportParser(Path("hidden")).blocks[0]


def test_files_that_reveal_key_are_private():
    lg.simulate("weak.h5", traces=300, samples=20, snr=5)
    lg.detect("a.npy", output="out")
    assert get_mode("out/result.json") == 0o644
    lg.attack("weak.h5", target="sbox-out", output="out", save="state")
    paths = ["weak.h5", "state", "out/result.json", "out/scores.npy", "out/report.html"]
    assert {get_mode(path) for path in paths} == {0o600}
    Path("out/report.html").chmod(0o640)
    lg.attack("weak.h5", target="sbox-out", output="out")
    assert get_mode("out/report.html") == 0o640


@pytest.mark.parametrize("control", ["\x1b", "\x9b"])
def test_error_message_escapes_control_characters(control):
    message = run_expecting_error("info", f"missing{control}c.npy")
    assert control not in message
    assert f"\\x{ord(control):02x}c.npy" in message


def test_repeat_command_quotes_name_that_is_not_utf8():
    name = os.fsdecode(b"lat\xe9")
    save_capture(name, 0)
    run_json("detect", f"{name}.npy", "-o", "out")
    command = ReportParser(Path("out")).blocks[0].replace("leakgauge", PROGRAM, 1)
    subprocess.run(["sh", "-c", command], check=True, capture_output=True)


def test_fail_on_leak_exits_4_without_a_verdict():
    np.save("a_labels.npy", np.zeros(400, "u1"))
    assert run_program("detect", "a.npy", "--save", "state", "--fail-on-leak").returncode == 4


@pytest.mark.parametrize(
    "command_line",
    [
        "evaluate aes.h5",
        "info aes.h5",
        "detect a.npy --tvla --every 100",
        "detect a.npy --test dmi",
        "detect a.npy --test t2d",
        "snr aes.h5",
        "attack aes.h5 --every 100",
        "ge aes.h5 --byte 0",
        "plan --effect 0.5",
    ],
)
def test_every_output_name_is_checked_before_the_work(command_line):
    lg.simulate("aes.h5", traces=400, samples=20, snr=3)
    command = command_line.split()[0]
    run_json(*command_line.split(), "-o", "out")
    for path in Path("out").glob("[!.]*"):
        Path("probe").mkdir(exist_ok=True)
        (foreign := Path("probe", path.name)).write_text("notes")
        with pytest.raises(ValueError, match=f"{path.name} exists"):
            lg.run(command, "missing.npy", output="probe")
        foreign.unlink()
