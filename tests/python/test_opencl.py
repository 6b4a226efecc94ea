"""The OpenCL path compared with the CPU path, on the available device (PoCL in CI)."""

import json
import os
import subprocess

import numpy as np
import pytest
from program import PROGRAM, run_expecting_error, run_json


def save_capture(directory, traces, samples, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, traces)
    values = rng.standard_t(5, (traces, samples))
    values[:, 1] += 2 * (labels % 2)
    values[:, 2] = np.round(values[:, 2])
    np.save(directory / "t.npy", values.astype("f4"))
    np.save(directory / "l.npy", labels)
    return "detect", directory / "t.npy", "--labels", directory / "l.npy", "--figures", "none"


def assert_results_match(first, second):
    statistic, log10_p = (
        [np.load(f / f"{name}.npy") for f in (first, second)] for name in ("statistic", "log10_p")
    )
    np.testing.assert_allclose(*statistic, rtol=1e-6)
    # Rounding can move one permutation across the observed value.
    np.testing.assert_allclose(*log10_p, rtol=1e-3, atol=0.1)
    assert np.mean(np.isclose(*log10_p, rtol=1e-3)) > 0.9
    verdicts = [
        json.loads((f / "result.json").read_text())["leaking_samples"] for f in (first, second)
    ]
    assert verdicts[0] == verdicts[1]
    assert 1 in verdicts[0]


@pytest.mark.parametrize(
    ("classes", "traces", "options"),
    [
        (2, 1001, "--test cmi"),
        (9, 777, "--test cmi"),
        (256, 1201, "--test cmi --permutations 101"),
        (40, 513, "--test dmi"),
        (9, 999, "--test chi2"),
        (100, 1234, "--test anova --order 2 --null fitted"),
        (2, 20_011, "--test cmi --permutations 100"),
    ],
)
def test_opencl_estimates_and_verdicts_match_cpu(tmp_path, classes, traces, options):
    arguments = *save_capture(tmp_path, traces, 37, classes), *options.split()
    for device in "cpu", "opencl":
        run_json(*arguments, "--device", device, "-o", tmp_path / device)
    assert_results_match(tmp_path / "cpu", tmp_path / "opencl")


def test_multiple_devices_match_cpu(tmp_path):
    two_device_environment = os.environ | {"POCL_DEVICES": "pthread pthread"}
    if len(run_json("devices", env=two_device_environment)["opencl"]) < 2:
        pytest.skip("needs PoCL, or two devices")
    arguments = *save_capture(tmp_path, 501, 19, 9), "--test", "cmi"
    run_json(*arguments, "-o", tmp_path / "cpu")
    run_json(
        *arguments, "--device", "opencl:0,1", "-o", tmp_path / "opencl", env=two_device_environment
    )
    assert_results_match(tmp_path / "cpu", tmp_path / "opencl")


def test_simulated_plan_on_opencl_matches_cpu():
    arguments = "plan", "--test", "cmi", "--effect", 0.5, "--traces", 200, "--trials", 100
    on_cpu, on_device = (run_json(*arguments, "--device", d)["power"] for d in ("cpu", "opencl"))
    assert on_device == pytest.approx(on_cpu, abs=0.02)


def run_oclgrind(options, *arguments):
    command = ["oclgrind", *options.split(), PROGRAM, *map(str, arguments), "--device", "opencl"]
    environment = os.environ | {"ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


@pytest.mark.parametrize(("classes", "test"), [(2, "cmi"), (9, "anova"), (256, "dmi")])
def test_kernels_pass_oclgrind_checks(tmp_path, classes, test):
    arguments = *save_capture(tmp_path, 131, 3, classes), "--test", test, "--permutations", 3
    arguments = *arguments, "--correction", "none", "--alpha", 0.3, "--threads", 1
    process = run_oclgrind("--data-races --check-api", *arguments, "-o", tmp_path / "opencl")
    assert (process.returncode, process.stderr) == (0, "")
    run_json(*arguments, "-o", tmp_path / "cpu")
    np.testing.assert_allclose(*(np.load(tmp_path / d / "log10_p.npy") for d in ("cpu", "opencl")))


def test_small_device_memory_splits_columns_into_blocks(tmp_path):
    arguments = *save_capture(tmp_path, 61, 70, 2), "--test", "cmi", "--permutations", 1
    arguments = *arguments, "--correction", "none", "--alpha", 0.6, "--threads", 1
    assert (
        run_oclgrind("--global-mem-size 200000", *arguments, "-o", tmp_path / "opencl").returncode
        == 0
    )
    run_json(*arguments, "-o", tmp_path / "cpu")
    np.testing.assert_allclose(*(np.load(tmp_path / d / "log10_p.npy") for d in ("cpu", "opencl")))


def test_opencl_failures_report_cause(tmp_path):
    arguments = *save_capture(tmp_path, 100, 3, 2), "--test", "cmi"
    assert "no OpenCL device 99" in run_expecting_error(*arguments, "--device", "opencl:99")
    assert "expected cpu, opencl" in run_expecting_error(*arguments, "--device", "cuda", status=2)
    no_device_environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    assert "no OpenCL 1.2 device" in run_expecting_error(
        *arguments, "--device", "opencl", env=no_device_environment
    )
    assert run_json("devices", env=no_device_environment)["opencl"] == []
    for option, message in [
        ("--global-mem-size 4096", "too little memory"),
        ("--build-options -Dlanes=7", "could not be built"),
    ]:
        process = run_oclgrind(option, *arguments, "--threads", 1)
        assert process.returncode == 1
        assert message in process.stderr


def test_cpu_only_platform_is_reported(tmp_path):
    if any(device["kind"] != "CPU" for device in run_json("devices")["opencl"]):
        pytest.skip("needs a machine without a GPU")
    arguments = *save_capture(tmp_path, 100, 3, 2), "--test", "cmi"
    assert "found no GPU" in " ".join(run_json(*arguments, "--device", "opencl")["warnings"])
    assert "found no GPU" not in " ".join(run_json(*arguments)["warnings"])
