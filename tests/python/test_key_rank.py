import leakgauge as lg
import numpy as np
import pytest
from aes import HW, expand_key
from program import CPU_LEVELS, run_expecting_error, run_json


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_rank_bounds_enclose_exhaustive_rank(cpu_level):
    rng = np.random.default_rng(0)
    for trial in range(60):
        subkeys, candidates = rng.integers(1, 5), rng.integers(2, 20)
        scores = rng.normal(size=(subkeys, candidates)) * 10.0 ** rng.integers(-2, 3, (subkeys, 1))
        scores = scores.round() if trial % 3 == 0 else scores * 10.0 ** rng.integers(-6, 7)
        if trial % 5 == 0:
            scores[rng.random(scores.shape) < 0.2] = -np.inf
        key = rng.integers(candidates, size=subkeys)
        key_scores = np.zeros(1)
        for row in scores:
            key_scores = np.add.outer(key_scores, row).ravel()
        correct_key_score = key_scores[np.ravel_multi_index(key, [candidates] * subkeys)]
        result = lg.run("rank", scores, subkeys=key, cpu=cpu_level)
        assert 2**result.log2_rank_low <= (key_scores > correct_key_score).sum() + 1.001
        assert 2**result.log2_rank_high >= (key_scores >= correct_key_score).sum() - 0.001
        assert result.log2_rank_high - result.log2_rank_low <= 1 or result.tied


@pytest.mark.parametrize(
    ("name", "low", "high"), [("10", 9.87, 11.42), ("25", 25.00, 26.32), ("39", 38.16, 39.41)]
)
def test_published_score_tables_match_rank_bounds(data_directory, name, low, high):
    table = data_directory / "rank-scores" / f"logprob_rank2e{name}.csv"
    result = run_json("rank", table, "--subkeys", bytes(range(16)).hex())
    assert low <= result["log2_rank"] <= high
    assert result["log2_rank_high"] - result["log2_rank_low"] <= 1


@pytest.mark.parametrize(
    ("first_subkey", "low", "high"), [("01", 2, 129), ("ff", 100_224_990_434, 1_529_927_642_833)]
)
def test_tied_keys_count_half(first_subkey, low, high):
    result = lg.run("rank", -np.tile(HW, (16, 1)), subkeys=first_subkey + "00" * 15)
    bounds = [result.log2_rank_low, result.log2_rank, result.log2_rank_high]
    assert bounds == pytest.approx(np.log2([low, (low + high) / 2, high]))
    assert result.tied


def test_equal_scores_span_key_space_and_warn_of_ties():
    result = lg.run("rank", np.zeros((16, 256)), subkeys="2b" * 16)
    assert (result.log2_rank_low, result.log2_rank, result.log2_rank_high) == (0, 127, 128)
    assert "Ties" in result.warnings[0]


def test_rank_converts_cipher_key_using_target(tmp_path):
    key, scores = bytes(range(16)), np.zeros((16, 256))
    scores[np.arange(16), expand_key(key)[-1]] = 1
    np.save(path := tmp_path / "scores.npy", scores)
    assert run_json("rank", path, "--key", key.hex(), "--target", "last-round")["log2_rank"] == 0
    assert "--target" in run_expecting_error("rank", path, "--key", key.hex(), status=2)
    scores[3, 7] = np.nan
    np.save(path, scores)
    assert "candidate 7 of subkey 3" in run_expecting_error("rank", path, "--subkeys", key.hex())


def test_wide_subkeys_use_four_hex_digits():
    result = lg.run("rank", -np.arange(65536.0)[None], subkeys="0102")
    assert 2**result.log2_rank == pytest.approx(0x103)


def test_many_small_subkeys_match_binomial_rank():
    scores, key = np.tile([0.0, -1.0], (200, 1)), np.arange(200) < 2
    assert 2 ** lg.run("rank", scores, subkeys=key.astype(int)).log2_rank_high == pytest.approx(
        20101
    )
    result = lg.run("ge", scores=np.zeros((4, 200, 2)), subkeys=key.astype(int), at=2)
    assert result.log2_ge == pytest.approx([199])
    with pytest.raises(ValueError, match=r"2\^1000"):
        lg.run("rank", np.zeros((200, 256)), subkeys=key.astype(int))
