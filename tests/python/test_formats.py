"""File readers: each format returns the written values, and invalid input gives an error."""

import hashlib
import re
import signal
import subprocess
import time
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
from capture_files import encode_npy, encode_trs_header, write_all_formats, write_project
from program import PROGRAM, run_expecting_error, run_json
from scipy.stats import ttest_ind

RNG = np.random.default_rng(5)
TRACES = RNG.integers(-3000, 3000, (40, 7), np.int16)
PLAINTEXT = RNG.integers(0, 256, (40, 16), np.uint8)
LABELS = np.arange(40) % 2
BIT_OPTIONS = ["--target", "plaintext", "--model", "bit0", "--byte", "15"]


def run_ttest(directory, *arguments, **options):
    run_json("detect", *arguments, "-o", directory / "out", **options)
    return np.load(directory / "out" / "statistic.npy").ravel()


def compute_expected_t(traces, groups):
    float_traces = traces.astype(float)
    return pytest.approx(
        ttest_ind(float_traces[groups == 0], float_traces[groups == 1], equal_var=False)[0]
    )


def save_array(path, array):
    np.save(path, array)
    return path


def test_all_formats_give_same_statistic(tmp_path):
    for arguments in write_all_formats(tmp_path, TRACES, PLAINTEXT):
        result = run_ttest(tmp_path, *arguments, *BIT_OPTIONS, "--window", "2:6")
        assert result == compute_expected_t(TRACES[:, 2:6], PLAINTEXT[:, 15] & 1), arguments


def test_readers_accept_pipes_and_reject_truncated_files(tmp_path):
    for path, *extra_arguments in write_all_formats(tmp_path, TRACES, PLAINTEXT):
        if path.name in ("records.npy", "v1.trs", "deflated.npz", "ascad.h5", "bare.bin"):
            with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat_process:
                result = run_ttest(
                    tmp_path, "-", *extra_arguments, *BIT_OPTIONS, stdin=cat_process.stdout
                )
            assert result == compute_expected_t(TRACES, PLAINTEXT[:, 15] & 1), path
        path.write_bytes(path.read_bytes()[:-31])
        assert path.name in run_expecting_error("info", path, *extra_arguments)


@pytest.mark.parametrize(
    ("header", "delimiter", "decimal_separator", "line_ending"),
    [
        ("", " ", ".", "\n"),
        ("\ufeff", ",", ".", "\r\n"),
        ("Run 3\n\na;b;c;d;e;f;g\n", ";", ",", ";\r\n"),
        ("# a comment\n", "\t", ".", "\n\n"),
        ("0,1,2,3,4,5,6\r", ", ", ".", "\r"),
    ],
)
def test_csv_accepts_common_dialects(tmp_path, header, delimiter, decimal_separator, line_ending):
    rows = [
        delimiter.join(f"{x:.1f}".replace(".", decimal_separator) for x in row) for row in TRACES
    ]
    (tmp_path / "t.csv").write_bytes((header + line_ending.join(rows)).encode())
    (tmp_path / "l.txt").write_text("label\n" + "Random\nfixed\n" * 20)
    result = run_ttest(tmp_path, tmp_path / "t.csv", "--labels", tmp_path / "l.txt")
    assert result == compute_expected_t(TRACES, 1 - LABELS)


@pytest.mark.parametrize(
    "format_row",
    [
        lambda row: "0x" + bytes(row).hex().upper(),
        lambda row: ", ".join(f"0x{x:02x}" for x in row),
        lambda row: bytes(row).hex(":"),
        lambda row: str(row.tolist()),
    ],
)
def test_plaintext_file_accepts_common_notations(tmp_path, format_row):
    (tmp_path / "p.txt").write_text("\n".join(map(format_row, PLAINTEXT)))
    traces = save_array(tmp_path / "t.npy", TRACES)
    result = run_ttest(tmp_path, traces, "--plaintext", tmp_path / "p.txt", *BIT_OPTIONS)
    assert result == compute_expected_t(TRACES, PLAINTEXT[:, 15] & 1)


@pytest.mark.parametrize("cell", ["n/a", "#REF!", "(1.5)", ""])
def test_csv_rejects_corrupt_first_row(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f"{cell},2.5,7.5\n" + "1.5,2,3\n" * 5)
    assert "line 1, column 1" in run_expecting_error("info", tmp_path / "t.csv")


def test_csv_rejects_short_row_after_header(tmp_path):
    (tmp_path / "t.csv").write_text("label,a,b\nfixed;,2.5,7.5\n" + "random,2.5,3\n" * 5)
    assert "line 2 has 2 values" in run_expecting_error("info", tmp_path / "t.csv")


@pytest.mark.parametrize(
    "line",
    [
        "{time},{volts}\n",
        "{volts},{time}\n",
        "{index},{time},{volts}\n",
        "{time},{index},{volts}\n",
    ],
)
def test_csv_directory_is_read_in_numeric_order(tmp_path, line):
    (tmp_path / "in").mkdir()
    for i, row in enumerate(TRACES):
        lines = "".join(line.format(index=j, time=j * 1e-9, volts=x) for j, x in enumerate(row))
        (tmp_path / "in" / f"w{i}.csv").write_text(
            "Model,X\nPoints,7\n" + line.format(index="Index", time="TIME", volts="CH1") + lines
        )
    labels = save_array(tmp_path / "l.npy", PLAINTEXT[:, 0] & 1)
    result = run_ttest(tmp_path, tmp_path / "in", "--labels", labels)
    assert result == compute_expected_t(TRACES, PLAINTEXT[:, 0] & 1)


@pytest.mark.parametrize("cell", ["OK", "2b7e151628aed2a6abf7158809cf4f3c"])
def test_scope_csv_with_text_column_requires_selection(tmp_path, cell):
    rows = "".join(f"{i * 1e-9},{i * i % 7}.5,{cell}\n" for i in range(50))
    (tmp_path / "t.csv").write_text("Time,CH1,Status\n" + rows)
    assert "evenly spaced times" in run_expecting_error("info", tmp_path / "t.csv")
    assert run_json("info", f"{tmp_path}/t.csv:CH1")["traces_used"] == 50


@pytest.mark.parametrize(
    ("times", "channels", "cause"),
    [([0, 1, 2, 4, 5], 1, "too uneven"), ([0, 1], 1, "too few"), (range(5), 30, "over 8 other")],
)
def test_csv_time_column_is_not_read_as_samples(tmp_path, times, channels, cause):
    rows = [f"{time}.5" + f",{time * time}.25" * channels + "\n" for time in times]
    (tmp_path / "t.csv").write_text("Time (s)" + ",CH" * channels + "\n" + "".join(rows))
    assert cause in run_expecting_error("info", tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("time0" + ",time1" * channels + "\n" + "".join(rows[::-1]))
    assert run_json("info", tmp_path / "t.csv")["samples"] == 1 + channels


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("headers", "shape"), [("Time,CH1,CH2", (1, 9)), ("label,sample,notes", (9, 1))]
)
def test_csv_empty_last_column_preserves_headers(tmp_path, separator, headers, shape):
    rows = "".join(f"{i},{i * i % 7}.5,\n" for i in range(9))
    (tmp_path / "t.csv").write_text(f"{headers}\n{rows}".replace(",", separator))
    result = run_json("info", tmp_path / "t.csv")
    assert (result["traces_used"], result["samples"]) == shape


@pytest.mark.parametrize(("header", "samples"), [("id", 2), ("Index", 2), ("I(d)", 3)])
def test_csv_index_column_is_skipped_at_any_position(tmp_path, header, samples):
    rows = "".join(f"{i * i % 7}.5,{i},{i % 3}.5\n" for i in range(9))
    (tmp_path / "t.csv").write_text(f"a,{header},b\n{rows}")
    assert run_json("info", tmp_path / "t.csv")["samples"] == samples


@pytest.mark.parametrize(
    ("first_lines", "line"),
    [
        (["X,CH1,Start,Increment,\nSequence,Volt,-6e-07,1e-09,\n0,{volts},"], "{i},{volts},"),
        (
            [
                "Record Length,9,,{time},{volts},",
                ",,,{time},{volts},",
                "Source,CH1,,{time},{volts},",
            ],
            ",,,{time},{volts},",
        ),
        (['"Record Length",9,"Points",{time},{volts}'], '"",,,{time},{volts}'),
        (["Record Length,Analog:9\nValue,Second\n{volts},{time}"], "{volts},{time}"),
    ],
)
def test_scope_csv_skips_settings_columns(tmp_path, first_lines, line):
    trace = np.arange(9) ** 2 % 7 + 0.5
    lines = first_lines + [line] * (len(trace) - len(first_lines))
    text = "\n".join(lines[i].format(i=i, time=i * 1e-9, volts=x) for i, x in enumerate(trace))
    (tmp_path / "t.csv").write_text(text)
    run_json("info", tmp_path / "t.csv", "-o", tmp_path / "out", "--figures", "none")
    assert np.array_equal(np.load(tmp_path / "out/mean.npy"), trace)


def test_scope_csv_keeps_columns_resembling_settings(tmp_path):
    rows = "".join(f"{i * 1e-9},1.5,2.5,3.5,{i * i % 7}.5\n" for i in range(9))
    (tmp_path / "t.csv").write_text("Record Length,9,9,9,9\nLabel\nTIME,CH1,CH2,CH3,CH4\n" + rows)
    assert run_json("info", f"{tmp_path}/t.csv:CH1")["checks"]["maximum"] == 1.5
    (tmp_path / "t.csv").write_text("Record Length,9,,0.0,n/a\n,,,0.1,1.5\n,,,0.2,2.5\n")
    assert 'line 1, column 2 holds "n/a"' in run_expecting_error("info", tmp_path / "t.csv")


def test_scope_csv_with_duplicate_headers_requires_selection(tmp_path):
    rows = "".join(f"{i * 1e-9},{i * i % 7}.5,{i % 3}\n" for i in range(9))
    (tmp_path / "t.csv").write_text("x-axis,1,2\nsecond,Volt,Volt\n" + rows)
    assert "column2 (1 x 9" in run_expecting_error("info", tmp_path / "t.csv")
    assert run_json("info", f"{tmp_path}/t.csv:column3")["checks"]["maximum"] == 2


@pytest.mark.parametrize("units", ["(ns),(mV),(mV)\n", "(ns),(mV),(mV)\n\n,,\n\n", ""])
def test_scope_csv_units_row_preserves_channel_names(tmp_path, units):
    rows = "".join(f"{2 * i},{i * i % 7},{i % 3}\n" for i in range(50))
    (tmp_path / "t.csv").write_text("Time,Channel A,Channel B\n" + units + rows)
    result = run_json("info", f"{tmp_path}/t.csv:Channel B")
    assert (result["traces_used"], result["samples"], result["checks"]["maximum"]) == (1, 50, 2)


def test_scope_csv_reports_corrupt_sample_and_totals_row(tmp_path):
    rows = [f"{i / 10},{i * i % 7}\n" for i in range(1, 9)]
    (tmp_path / "t.csv").write_text("Time,CH1\n0.0,n/a\n" + "".join(rows))
    assert "line 2, column 2" in run_expecting_error("info", tmp_path / "t.csv")
    numbered = "".join(f"{i},{row}" for i, row in enumerate(rows))
    (tmp_path / "t.csv").write_text("Index,Time,CH1\n" + numbered + "Total,3.6,15\n")
    assert "line 10, column 1" in run_expecting_error("info", tmp_path / "t.csv")


def test_result_is_invariant_to_batches_and_segment_types(tmp_path):
    traces = np.random.default_rng(1).integers(-99, 99, (9000, 300), np.int16)
    groups = np.random.default_rng(2).integers(0, 2, 9000)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("traces", data=traces[5000:], chunks=(64, 50))
    labels = ["--labels", save_array(tmp_path / "l.npy", groups), "--memory", "4MB"]
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file["labels"], file["traces"] = groups, traces
    with subprocess.Popen(["cat", tmp_path / "whole.h5"], stdout=subprocess.PIPE) as cat_process:
        assert run_ttest(
            tmp_path, "-", *labels[2:], stdin=cat_process.stdout
        ) == compute_expected_t(traces, groups)
    for first in (traces[:5000], traces[:5000].astype("f4")):
        inputs = [save_array(tmp_path / "a.npy", first), tmp_path / "b.h5"]
        assert run_ttest(tmp_path, *inputs, *labels) == compute_expected_t(traces, groups)


def test_orientation_follows_metadata_or_transpose_option(tmp_path):
    scipy.io.savemat(tmp_path / "m.mat", {"traces": TRACES.T, "labels": LABELS})
    assert run_ttest(tmp_path, tmp_path / "m.mat") == compute_expected_t(TRACES, LABELS)
    arguments = [
        save_array(tmp_path / "t.npy", TRACES.T),
        "--labels",
        save_array(tmp_path / "l.npy", LABELS),
    ]
    assert "--transpose" in run_expecting_error("detect", *arguments)
    assert run_ttest(tmp_path, *arguments, "--transpose") == compute_expected_t(TRACES, LABELS)


def test_count_mismatch_error_suggests_first_option(tmp_path):
    path = tmp_path / "cut.trs"
    path.write_bytes(encode_trs_header(10, 4) + bytes(range(60)))
    message = run_expecting_error("info", path)
    assert re.search("10 traces.* holds 7.*--first 7", message)
    assert run_json("info", path, "--first", 7)["traces_used"] == 7
    traces, labels = (
        save_array(tmp_path / "t.npy", TRACES[:10]),
        save_array(tmp_path / "l.npy", LABELS[:9]),
    )
    message = run_expecting_error("detect", traces, "--labels", labels)
    assert re.search("10 traces.*9 rows.*--first 9", message)


def test_trs_skips_unknown_tags_and_rejects_oversized_tags(tmp_path):
    path = tmp_path / "odd.trs"
    path.write_bytes(
        encode_trs_header(40, 7, b"\x47\0\x7e\x82\x2c\x01" + bytes(300)) + TRACES.tobytes()
    )
    assert run_json("info", path)["checks"]["maximum"] == TRACES.max()
    path.write_bytes(encode_trs_header(40, 7, b"\x7e\x84\xff\xff\xff\x7f") + TRACES.tobytes())
    assert "offset 15" in run_expecting_error("info", path)


def test_readers_reject_pickles_and_ambiguous_files(tmp_path):
    assert "pickle" in run_expecting_error(
        "info", save_array(tmp_path / "o.npy", np.array([{}, 1], object))
    )
    np.savez(tmp_path / "two.npz", a=TRACES, b=PLAINTEXT)
    assert "a (40 x 7 int16), b (40 x 16 uint8)" in run_expecting_error(
        "info", tmp_path / "two.npz"
    )
    assert run_json("info", f"{tmp_path}/two.npz:b")["samples"] == 16


def test_npy_reads_offsets_beyond_4_gib(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "t.npy", "w+", np.int16, (2100, 1 << 20))
    rows[-1, 5] = 1234
    rows.flush()
    assert run_json("info", tmp_path / "t.npy", "--window", "0:8")["checks"]["maximum"] == 1234


def measure_piped_peak_memory(tmp_path, trace_count):
    labels = save_array(tmp_path / "l.npy", np.arange(trace_count, dtype=np.uint8) & 1)
    command = [PROGRAM, "detect", "-", "--raw", "int8:200", "--labels", labels]
    rng = np.random.default_rng(0)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for _ in range(trace_count // 10_000):
            child.stdin.write(rng.bytes(2_000_000))
        with open(f"/proc/{child.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if "VmHWM" in line)
        child.communicate()
    assert child.returncode == 0
    return peak * 1024


@pytest.mark.skipif("asan" in PROGRAM, reason="the sanitizer quarantines freed memory")
def test_piped_input_uses_at_most_16_bytes_per_trace(tmp_path):
    small, large = (measure_piped_peak_memory(tmp_path, n) for n in (100_000, 1_000_000))
    assert large - small < 16 * 900_000


def test_sigint_interrupts_blocked_pipe_read(tmp_path):
    command = [PROGRAM, "info", "-", "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        child.stdin.write(encode_npy(np.ones((100_000, 100), np.int16))[:6_000_000])
        child.stdin.flush()
        time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        assert child.wait(2) == 130
    assert not list(tmp_path.rglob("*.*"))


def test_saved_results_contain_input_checksums(tmp_path):
    path = save_array(tmp_path / "t.npy", TRACES)
    [file] = run_json("info", path, "-o", tmp_path / "out")["capture"]["files"]
    assert file["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    scores = save_array(tmp_path / "s.npy", np.random.default_rng(0).normal(size=(16, 256)))
    for command in (
        ["rank", scores, "--subkeys", "00" * 16],
        ["ge", "--scores", scores, "--subkeys", "00"],
    ):
        run_json(*command, "-o", tmp_path / "out")
        report = (tmp_path / "out/report.html").read_text()
        assert hashlib.sha256(scores.read_bytes()).hexdigest() in report


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("chipwhisperer-aes", (50, 5000)),
        ("opentitan/aes_128_ecb_static.zip", (100, 1200)),
        ("formats/trs/90x500xfloat.trs", (90, 500)),
        ("formats/trs/v2-example.trs", (1, 528)),
        ("formats/ets/test_str_meta_1.ets", (200, 33)),
        ("formats/lecroy/pulse.trc", (1, 502)),
        ("formats/lecroy/pulse_sequence.trc", (20, 502)),
        ("formats/hdf5/own-layout.h5:t", (10, 928)),
        ("formats/chipwhisperer-legacy", (2, 24000)),
        ("stm32-picoscope", (300, 5000)),
    ],
)
def test_public_captures_have_expected_shapes(data_directory, name, shape):
    result = run_json("info", data_directory / name)
    assert (result["traces_used"], result["samples"]) == shape


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("chipwhisperer-aes/Tutorial_B5.cwp", "2b7e151628aed2a6abf7158809cf4f3c"),
        ("chipwhisperer-jitter --align 1000:1300", "2b7e151628aed2a6abf7158809cf4f3c"),
        (
            "stm32-picoscope/Traces --plaintext stm32-picoscope/pText.txt",
            "179e481628aed2a6abf7158809cf4f3c",
        ),
        (
            "formats/trs/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs",
            "0fec9ca47fb2f2fd4df14dcb93aa4967",
        ),
    ],
)
def test_attack_recovers_keys_of_public_captures(data_directory, arguments, key):
    assert (
        run_json("attack", *arguments.split(), "--target", "sbox-out", cwd=data_directory)["key"]
        == key
    )


def test_detect_matches_public_timing_and_null_references(data_directory, tmp_path):
    timings = data_directory / "passport-timings/timesBritish1000NoFix.txt"
    assert run_ttest(tmp_path, timings) == pytest.approx([111.05], abs=0.01)
    null_arguments = [
        data_directory / "opentitan/aes_128_ecb_static.zip",
        "--labels",
        tmp_path / "l.npy",
    ]
    np.save(tmp_path / "l.npy", np.arange(100) % 2)
    assert np.nanmax(abs(run_ttest(tmp_path, *null_arguments))) == pytest.approx(2.12, abs=0.01)
    assert not run_json("detect", *null_arguments)["leak"]


def test_info_reports_sample_positions_and_unique_files(tmp_path):
    write_project(tmp_path / "project.zip", TRACES, PLAINTEXT)
    with zipfile.ZipFile(tmp_path / "project.zip") as project:
        project.extractall(tmp_path)
    result = run_json("info", tmp_path / "p.cwp", "--window", "2:6", "--average", 2)
    assert (result["first_sample"], result["sample_step"], result["samples"]) == (2, 2, 2)
    names = [file["name"] for file in result["capture"]["files"]]
    assert len(names) == len(set(names)) == 7
