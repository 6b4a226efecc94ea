"""Analyses on a local Dask cluster of worker processes."""

import doctest
import os
import signal
import sys

import dask.array as da
import leakgauge as lg
import leakgauge.distributed as cluster
import numpy as np
import pytest
from distributed import Client


@pytest.fixture(name="client", scope="module")
def start_client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
            yield client


@pytest.fixture(name="files", scope="module")
def create_capture_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("captures")
    for index in range(5):
        lg.simulate(
            directory / f"{index}.h5", traces=400, samples=70, adc=12, key=bytes(16), seed=index
        )
    return sorted(directory.iterdir())


@pytest.mark.parametrize(
    ("command", "array"), [("detect", "statistic"), ("snr", "snr"), ("attack", "scores")]
)
def test_distributed_files_match_single_process(client, files, command, array):
    result, expected = (
        cluster.run(client, command, files, byte=[0, 5]),
        lg.run(command, files, byte=[0, 5]),
    )
    np.testing.assert_array_equal(result.arrays[array], expected.arrays[array])


def test_cmi_splits_files_by_columns(client, files):
    options = {"test": "cmi", "model": "hw", "byte": 2, "window": (3, 60)}
    result, expected = cluster.run(client, "detect", files, **options), lg.detect(files, **options)
    np.testing.assert_array_equal(result.log10_p, expected.log10_p)
    assert result.leaking_samples == expected.leaking_samples != []


def test_cmi_splits_array_by_columns(client, doctest_globals):
    traces, groups = doctest_globals["traces"], doctest_globals["groups"]
    result = cluster.run(
        client, "detect", da.from_array(traces, chunks=(700, 30)), test="cmi", labels=groups
    )
    np.testing.assert_array_equal(result.statistic, lg.cmi_test(traces, groups).statistic)
    assert result.leaking_samples == [2]


def test_killed_worker_loses_no_traces(client, tmp_path):
    rng = np.random.default_rng(0)
    traces, groups = rng.integers(-999, 999, (6000, 90), np.int16), rng.integers(0, 2, 6000)
    marker = tmp_path / "killed"

    def read_block_or_kill_worker(block, block_id):
        if block_id[0] == 7 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    blocks = da.from_array(traces, chunks=(500, -1)).map_blocks(
        read_block_or_kill_worker, meta=traces[:0]
    )
    result = cluster.run(client, "detect", blocks, labels=groups)
    assert marker.exists()
    np.testing.assert_array_equal(result.statistic, lg.detect(traces, labels=groups).statistic)


def test_distributed_docstring_examples_pass(client, doctest_globals):
    failed, attempted = doctest.testmod(cluster, extraglobs=doctest_globals | {"client": client})
    assert attempted > 0 == failed


RNG = np.random.default_rng(0)
GROUPS = RNG.integers(0, 2, 300)


def test_column_split_reads_files_with_the_options(client, tmp_path):
    traces = RNG.normal(size=(40, 300))
    traces[33] += 3 * GROUPS
    traces[[2, 31]] = 0
    np.save(tmp_path / "t.npy", traces)
    options = {"test": "cmi", "labels": GROUPS, "alpha": 0.001}
    expected = lg.detect(tmp_path / "t.npy", transpose=True, **options)
    for result in (
        cluster.run(client, "detect", tmp_path / "t.npy", transpose=True, **options),
        cluster.run(client, "detect", da.from_array(traces.T), **options),
    ):
        np.testing.assert_array_equal(result.log10_p, expected.log10_p)
        assert (result.leaking_samples, result.warnings) == ([33], expected.warnings)


def test_blocks_give_the_warnings_of_one_process(client):
    traces = np.tile(RNG.normal(size=(300, 40)), (4, 1)) + np.repeat([0, 0, 1, 1], 300)[:, None]
    labels = np.arange(1200) // 600
    result = cluster.run(client, "detect", da.from_array(traces, chunks=300), labels=labels)
    expected = lg.detect(traces, labels=labels)
    assert (result.warnings, result.verdict) == (expected.warnings, expected.verdict)
    assert len(result.warnings) >= 2


def test_state_and_output_cover_all_files(client, files, tmp_path):
    options = {"byte": 0, "state": tmp_path / "state"}
    lg.snr(files[0], **options)
    result = cluster.run(client, "snr", files[1:], output=tmp_path / "out", **options)
    np.testing.assert_array_equal(np.load(tmp_path / "out/snr.npy"), lg.snr(files, byte=0).snr)
    assert result.traces_used == lg.merge(tmp_path / "state").traces_used == 2000
    with pytest.raises(ValueError, match="--force"):
        cluster.run(client, "snr", [tmp_path / "missing"], save=tmp_path / "state")


@pytest.mark.parametrize(
    "options",
    [{"test": "dmi", "align": (8, 18)}, {"centre": True}, {"tvla": True}, {"every": 10}],
)
def test_options_that_need_all_traces_are_refused(client, options):
    with pytest.raises(ValueError, match="unsupported option"):
        cluster.run(client, "detect", da.zeros((300, 20)), labels=GROUPS, **options)


def test_empty_file_list_is_refused(client):
    with pytest.raises(ValueError, match="file names"):
        cluster.run(client, "detect", [])


def test_distributed_attack_has_ranks_and_saves_no_subkeys(client, files, tmp_path):
    options = {"byte": 0, "target": "last-round", "budget": 0}
    result = cluster.run(client, "attack", files, save=tmp_path / "state", **options)
    assert result.bytes == lg.attack(files, **options).bytes
    assert "rank" in result.bytes[0]
    assert "true_subkey" not in lg.merge(tmp_path / "state", show_key=True).bytes[0]
