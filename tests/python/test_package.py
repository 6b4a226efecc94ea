"""The Python package: its inputs, errors, interruption, processes and documented examples."""

import doctest
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import leakgauge as lg
import numpy as np
import pytest
from program import ROOT
from reference import BASE, BASE_GROUPS, BASE_T


class Tensor:
    """Stub of a tensor that requires gradients: convertible to an array only after detach()."""

    def detach(self):
        return BASE.astype("f4")


def test_inputs_accept_array_like_types(tmp_path):
    np.save(tmp_path / "t.npy", BASE.astype("i2"))
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["a/b"] = BASE
    with h5py.File(tmp_path / "t.h5") as file:
        for traces in (
            BASE.tolist(),
            np.load(tmp_path / "t.npy", mmap_mode="r"),
            file["a/b"],
            Tensor(),
        ):
            for groups in BASE_GROUPS.tolist(), BASE_GROUPS == 1, BASE_GROUPS.astype(float):
                assert lg.TTest().update(traces, groups).result().statistic == pytest.approx(BASE_T)
                assert lg.detect(traces, labels=groups).statistic == pytest.approx(BASE_T)


def test_function_reads_vector_as_one_value_per_trace():
    assert lg.detect(BASE[:, 0], labels=BASE_GROUPS).statistic == pytest.approx(BASE_T)


def test_update_accepts_single_traces():
    test = lg.TTest()
    for trace, group in zip(BASE * [1, 2, 3], BASE_GROUPS, strict=True):
        test.update(trace, group)
    np.testing.assert_allclose(test.result().statistic, [[BASE_T] * 3], atol=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i2", "f4", "f8"])
def test_strided_arrays_are_not_copied(dtype):
    traces, groups = np.ones((4000, 2000), dtype).T[::-1, ::2], np.arange(2000) % 2
    tracemalloc.start()
    lg.TTest().update(traces, groups)
    lg.detect(traces, labels=groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < traces.nbytes / 20


def test_exceptions_contain_library_message(tmp_path):
    with pytest.raises(OSError, match=r"missing\.npy"):
        lg.detect(tmp_path / "missing.npy")
    with pytest.raises(ValueError, match="from 1 to 6"):
        lg.TTest(order=7)
    with pytest.raises(TypeError, match="no option colour"):
        lg.TTest(colour=1)
    with pytest.raises(TypeError, match="real numbers"):
        lg.TTest().update(BASE * 1j, BASE_GROUPS)
    with pytest.raises(ValueError, match="no traces yet"):
        lg.TTest().result()


def test_result_supports_attributes_repr_and_pickle():
    result = lg.TTest().update(BASE, BASE_GROUPS).result()
    statistic = result.statistic
    for instance in result, pickle.loads(pickle.dumps(result)):
        assert instance.to_dict()["leak"] is instance.leak is False
        assert repr(instance).startswith("No leak found in 8 traces")
        assert {"statistic", "leaking_samples"} <= set(dir(instance))
    del result, instance
    assert statistic == pytest.approx(BASE_T)


def run_long_job(**options):
    rng = np.random.default_rng(0)
    return lg.cmi_test(
        rng.normal(size=(5000, 100)), rng.integers(0, 256, 5000), permutations=10**7, **options
    )


def test_sigint_interrupts_job_within_one_second():
    signal_times = []

    def send_sigint():  # this thread could not run if the library held the GIL
        signal_times.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.3, send_sigint).start()
    with pytest.raises(KeyboardInterrupt):
        run_long_job()
    assert time.monotonic() - signal_times[0] < 1
    assert lg.detect(BASE, labels=BASE_GROUPS).traces_used == 8


def test_progress_callback_exception_cancels_job():
    stages = []

    def record_progress(stage, done, total):
        stages.append(stage)
        if len(stages) == 3:
            raise LookupError

    with pytest.raises(LookupError):
        run_long_job(progress=record_progress)
    assert stages[-1] == "permuting"


def test_progress_true_shows_tqdm_bar(capsys):
    lg.plan(test="cmi", snr=0.5, trials=200, progress=True)
    assert "/s" in capsys.readouterr().err


def compute_threaded_t_sum(seed):
    traces = np.random.default_rng(seed).normal(size=(3000, 2000))
    return lg.TTest(threads=2).update(traces, np.arange(3000) % 2).result().statistic.sum()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_ttest_runs_in_forked_processes_and_threads():
    expected = [compute_threaded_t_sum(seed) for seed in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(compute_threaded_t_sum, range(4)).get(60) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_threaded_t_sum, range(4))) == expected


@pytest.mark.parametrize("module", ["_analyses", "_capture", "_commands", "_result"])
def test_docstring_examples_pass(module, doctest_globals):
    failed, attempted = doctest.testmod(
        sys.modules[f"leakgauge.{module}"], extraglobs=doctest_globals
    )
    assert attempted > 0 == failed


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [("tvla_while_capturing", "samples: 120."), ("guessing_entropy_per_epoch", "epoch 5")],
)
def test_example_scripts_print_expected_output(name, expected_output):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert expected_output in subprocess.check_output(
        [sys.executable, ROOT / f"examples/{name}.py"], text=True, env=environment
    )
