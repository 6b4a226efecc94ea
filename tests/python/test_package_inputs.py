"""The package reads an input as its owner means it, or refuses it."""

import copy
import pickle

import h5py
import leakgauge as lg
import numpy as np
import pytest

RNG = np.random.default_rng(0)
GROUPS = RNG.integers(0, 2, 300)
TRACES = RNG.normal(size=(300, 16)) + np.outer(GROUPS, np.arange(16) == 7)
PLAINTEXT = RNG.integers(0, 256, (300, 16), dtype="u1")
KEY = bytes(range(100, 116))


def test_vector_is_one_trace_when_it_has_the_plaintext_length():
    analysis = lg.Cpa("sbox-out")
    for trace, plaintext in zip(TRACES[:40], PLAINTEXT, strict=False):
        analysis.update(trace, plaintext)
    expected = lg.Cpa("sbox-out").update(TRACES[:40], PLAINTEXT[:40]).result()
    np.testing.assert_allclose(analysis.result().scores, expected.scores, atol=1e-6)


def test_vector_with_one_label_per_value_is_refused():
    with pytest.raises(ValueError, match="reshape"):
        lg.TTest().update(TRACES[:, 7], GROUPS)


def test_masked_values_are_refused():
    with pytest.raises(ValueError, match="masked"):
        lg.detect(np.ma.masked_greater(TRACES, 3), labels=GROUPS)
    with pytest.raises(ValueError, match="masked"):
        lg.TTest().update(TRACES, np.ma.masked_equal(GROUPS, 1))
    assert lg.detect(np.ma.masked_greater(TRACES, 100), labels=GROUPS).leak


@pytest.mark.parametrize("is_replaced", [False, True])
def test_open_dataset_is_analysed_after_chdir(tmp_path, monkeypatch, is_replaced):
    for name, traces in ("leaking", TRACES), ("constant", np.zeros_like(TRACES)):
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "capture.h5", "w") as file:
            file["traces"] = traces
    monkeypatch.chdir(tmp_path / "leaking")
    with h5py.File("capture.h5") as file:
        if is_replaced:
            (tmp_path / "constant/capture.h5").replace("capture.h5")
        else:
            monkeypatch.chdir(tmp_path / "constant")
        assert lg.detect(file["traces"], labels=GROUPS).leaking_samples == [7]


def test_pickle_holds_key_only_with_show_key():
    analysis = lg.Snr(target="sbox-out", key=KEY).update(TRACES, plaintext=PLAINTEXT)
    pickled = pickle.dumps(analysis)
    assert KEY not in pickled
    assert KEY.hex().encode() not in pickled
    with pytest.raises(ValueError, match="key"):
        pickle.loads(pickled).update(TRACES + 1, plaintext=PLAINTEXT)
    shown = lg.Snr(target="sbox-out", key=KEY, show_key=True).update(TRACES, plaintext=PLAINTEXT)
    for restored in pickle.loads(pickle.dumps(shown)), copy.deepcopy(analysis):
        assert restored.update(TRACES + 1, plaintext=PLAINTEXT).result().traces_used == 600


@pytest.mark.parametrize("first_count", [0, 100])
def test_pickle_keeps_intermediates(first_count):
    table = np.random.default_rng(1).integers(0, 256, (16, 16), dtype="u1")
    inputs = PLAINTEXT[:, 0] % 16
    analysis = lg.Cpa(intermediates=table)
    if first_count:
        analysis.update(TRACES[:first_count], labels=inputs[:first_count])
    restored = pickle.loads(pickle.dumps(analysis))
    restored.update(TRACES[first_count:], labels=inputs[first_count:])
    expected = lg.Cpa(intermediates=table).update(TRACES, labels=inputs).result()
    np.testing.assert_allclose(restored.result().scores, expected.scores, atol=1e-6)


def test_pickled_result_has_no_ranks_of_a_supplied_key():
    result = lg.attack(TRACES, plaintext=PLAINTEXT, key=KEY, target="sbox-out", budget=0)
    assert "rank" in result.bytes[0]
    pickled = pickle.dumps(result)
    assert b'"rank"' not in pickled
    assert b"true rank" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).scores, result.scores)
