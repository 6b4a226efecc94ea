"""Each binary format gives the values that were written, or an error that names the cause."""

import contextlib
import gzip
import sqlite3
import struct
import time
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import hdf5storage
import leakgauge as lg
import numcodecs
import numpy as np
import pytest
import scipy.io
import zarr
from capture_files import encode_lecroy, encode_npy
from instrument_files import (
    count_toggles,
    encode_keysight,
    encode_tektronix,
    encode_vcd,
    write_database,
)
from zarr import codecs

RNG = np.random.default_rng(0)
TRACES = RNG.integers(1, 200, (53, 22), "i2")
LABELS = RNG.integers(0, 2, 53, "u1")
PLAINTEXT = RNG.integers(0, 256, (53, 16), "u1")


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reads(source, traces=TRACES, options=None, **metadata):
    capture = lg.open_capture(source, **options or {})
    np.testing.assert_array_equal(capture.traces, traces, strict=False)
    for field, expected in metadata.items():
        np.testing.assert_array_equal(np.squeeze(getattr(capture, field)), expected)
    window = lg.open_capture(source, window=(3, 9), **options or {})
    np.testing.assert_array_equal(
        window.traces[len(traces) // 3 :], traces[len(traces) // 3 :, 3:9]
    )


def assert_refused(source, message, **options):
    with pytest.raises(ValueError, match=message):
        lg.info(source, **options)


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzf", "shuffle": True, "fletcher32": True},
        hdf5plugin.Zstd(),
        hdf5plugin.Blosc(),
        hdf5plugin.LZ4(),
        hdf5plugin.LZ4(nbytes=64),
    ],
)
def test_hdf5_filters(options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("traces", data=TRACES % 4 + 1, chunks=(20, 15), **options)
    assert_reads("a.h5", TRACES % 4 + 1)


def test_hdf5_unknown_filter_is_named():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("traces", data=TRACES, **hdf5plugin.BZip2())
    assert_refused("a.h5", "filter 307")


def test_hdf5_later_format_is_read_or_named():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file.create_dataset("traces", data=TRACES, compression="gzip")
        file["trigger"] = TRACES[:, 0]
    with contextlib.suppress(ValueError):
        assert_reads("a.h5")
        return
    assert_refused("a.h5", "traces cannot be opened by HDF5")


def test_hdf5_external_links_are_followed_and_protected():
    Path("set").mkdir()
    write_hdf5("set/values.h5", traces=TRACES, **{"group/labels": LABELS})
    links = {name: h5py.ExternalLink("values.h5", name) for name in ("traces", "group")}
    write_hdf5("set/a.h5", times=np.arange(53), **links)
    assert_reads("set/a.h5", labels=LABELS)
    with pytest.raises(ValueError, match="is an input"):
        lg.detect("set/a.h5", save="set/values.h5", force=True)
    Path("set/values.h5").unlink()
    assert_refused("set/a.h5", "traces is a link to another file")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (None, None),
        ("missing", "second.h5, which does not"),
        ("short", "too short"),
        ("unmapped", "no source"),
    ],
)
def test_hdf5_virtual_dataset(fault, message):
    write_hdf5("first.h5", traces=TRACES[:20])
    if fault != "missing":
        write_hdf5("second.h5", traces=TRACES[20 : 40 if fault == "short" else None])
    layout = h5py.VirtualLayout((53 + (fault == "unmapped"), 22), "i2")
    layout[:20] = h5py.VirtualSource("first.h5", "traces", (20, 22))
    layout[20:53] = h5py.VirtualSource("second.h5", "traces", (33, 22))
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("traces", layout)
    if fault:
        assert_refused("a.h5", message)
    else:
        assert_reads("a.h5")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_unwritten_rows(compression):
    with h5py.File("a.h5", "w") as file:
        options = {"dtype": "i2", "chunks": (10, 22), "compression": compression}
        file.create_dataset("traces", (2**33, 22), **options)[:53] = TRACES
        gapped = file.create_dataset("gapped", (53, 22), **options)
        gapped[:10], gapped[20:] = TRACES[:10], TRACES[20:]
        file.create_dataset("empty", (53, 22), "i2")
    assert_refused("a.h5", "never written; pass --first 53 ")
    assert_reads("a.h5", options={"first": 53})
    assert_refused("a.h5:gapped", "row 10 was never written")
    assert_refused("a.h5:empty", "never written")


def test_hdf5_file_of_a_running_writer():
    with h5py.File("open.h5", "w", libver="latest") as file:
        file.create_dataset("traces", data=TRACES, maxshape=(None, 22))
        file.swmr_mode = True
        file.flush()
        Path("a.h5").write_bytes(Path("open.h5").read_bytes())
    assert_reads("a.h5")


def test_hdf5_dataset_per_trace():
    datasets = {f"trace_{i}/samples": trace for i, trace in enumerate(TRACES)}
    write_hdf5("a.h5", **datasets, **{f"trace_{i}/pt": text for i, text in enumerate(PLAINTEXT)})
    assert_reads("a.h5", plaintext=PLAINTEXT)
    write_hdf5("channels.h5", **{f"Channel {i}": TRACES[i] for i in range(4)})
    assert_refused("channels.h5", "cannot tell")


def test_hdf5_user_block_and_external_storage(monkeypatch):
    with h5py.File("a.hdf", "w", userblock_size=2048) as file:
        file.create_dataset("traces", data=TRACES, external=[("values.bin", 0, h5py.h5f.UNLIMITED)])
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert_reads("../a.hdf")
    Path("../values.bin").write_bytes(TRACES[:50].tobytes())
    assert_refused("../a.hdf", "values.bin, which is cut short")


def test_hdf5_refusals_name_the_cause():
    write_hdf5("deep.h5", **{"g/" * 2000 + "traces": TRACES})
    assert_refused("deep.h5", "limit of 32 nested")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("traces", (2,), h5py.vlen_dtype("i2"))[0] = TRACES[0]
    assert_refused("a.h5", "variable length")


@pytest.mark.parametrize("memory", ["768MB", "8MB"])
def test_hdf5_tall_chunks_are_decompressed_once(memory):
    traces = RNG.integers(1, 4, (30_000, 101), "i2")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("traces", data=traces, chunks=(20_000, 10), compression=1)
    capture = lg.open_capture("a.h5", memory=memory)
    start = time.process_time()
    batches = [batch["traces"] for batch in capture.iterate_batches(100)]
    assert time.process_time() - start < 2  # decompressing for each batch takes 300 times longer
    np.testing.assert_array_equal(np.concatenate(batches), traces)


@pytest.mark.parametrize("container", ["npz", "h5"])
@pytest.mark.parametrize("is_hexadecimal", [False, True])
def test_plaintext_as_byte_strings(container, is_hexadecimal):
    plaintext = PLAINTEXT.copy()
    plaintext[::2, [3, 15]] = 0
    texts = np.array(
        [row.tobytes().hex().encode() if is_hexadecimal else row.tobytes() for row in plaintext]
    )
    arrays = {"traces": TRACES, "plaintext": texts, "samples": 22}
    (np.savez if container == "npz" else write_hdf5)(f"a.{container}", **arrays)
    assert_reads(f"a.{container}", plaintext=plaintext)


def test_appended_npy():
    Path("a.npy").write_bytes(b"".join(map(encode_npy, np.array_split(TRACES, 4))))
    Path("a_labels.npy").write_bytes(b"".join(map(encode_npy, np.array_split(LABELS, 3))))
    Path("a_plaintext.npy").write_bytes(b"".join(map(encode_npy, PLAINTEXT)))
    assert_reads("a.npy", labels=LABELS, plaintext=PLAINTEXT)
    Path("rows.npy").write_bytes(b"".join(map(encode_npy, TRACES)))
    assert_reads("rows.npy")
    Path("mixed.npy").write_bytes(encode_npy(TRACES) + encode_npy(PLAINTEXT))
    assert_refused("mixed.npy", "array 2 has rows of 16")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_repeated_name_is_refused():
    with zipfile.ZipFile("a.npz", "w") as archive, Path("a.mat").open("wb") as file:
        for traces in TRACES, TRACES / 2:
            archive.writestr("traces.npy", encode_npy(traces))
            scipy.io.savemat(file, {"traces": traces})
    assert_refused("a.npz", "twice")
    assert_refused("a.mat", "twice")


@pytest.mark.parametrize("member_count", [1, 2])
def test_large_gzip_file(member_count):
    traces = np.tile(TRACES, (400, 1))
    parts = np.array_split(np.frombuffer(encode_npy(traces), "u1"), member_count)
    Path("a.npy.gz").write_bytes(b"".join(gzip.compress(part.tobytes()) for part in parts))
    assert_reads("a.npy.gz", traces)


def test_compressed_text():
    np.savetxt("a.csv", TRACES, "%d", ",")
    text = Path("a.csv").read_bytes()
    Path("a.csv.gz").write_bytes(gzip.compress(text[:99]) + gzip.compress(text[99:]))
    with zipfile.ZipFile("a.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.csv")
    assert_reads("a.csv.gz")
    assert_reads("a.csv.zip")
    Path("cut.gz").write_bytes(gzip.compress(text)[:-5])
    assert_refused("cut.gz", "cut short")
    Path("twice.gz").write_bytes(gzip.compress(gzip.compress(text)))
    assert_refused("twice.gz", "twice")


def encode_mat_element(element_type, payload):
    return struct.pack("<II", element_type, len(payload)) + payload + bytes(-len(payload) % 8)


def encode_mat_matrix(class_code, shape, name, contents):
    parts = [(6, struct.pack("<II", class_code, 0)), (5, struct.pack("<ii", *shape)), (1, name)]
    return encode_mat_element(14, b"".join(encode_mat_element(*part) for part in parts) + contents)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_matlab_structs_and_text(is_compressed):
    texts = [row.tobytes().hex() for row in PLAINTEXT]
    scipy.io.savemat(
        "a.mat",
        {"run": {"data": {"traces": TRACES, "plaintext": texts}}},
        do_compression=is_compressed,
    )
    assert_reads("a.mat", plaintext=PLAINTEXT)
    records = np.array(list(zip(TRACES, LABELS, strict=True)), [("trace", "O"), ("label", "O")])
    scipy.io.savemat("b.mat", {"records": records}, do_compression=is_compressed)
    assert_reads("b.mat", labels=LABELS)


def test_matlab_7_3_text():
    texts = np.array([list(row.tobytes().hex()) for row in PLAINTEXT])
    hdf5storage.savemat(
        "a.mat", {"traces": TRACES, "plaintext": texts}, store_python_metadata=False
    )
    assert_reads("a.mat", plaintext=PLAINTEXT)


def test_matlab_objects_and_deep_cells_hide_nothing():
    names = b"".join(encode_mat_element(1, name) for name in (b"note", b"MCOS", b"string"))
    opaque = encode_mat_element(14, encode_mat_element(6, struct.pack("<II", 17, 0)) + names)
    cell = b""
    for level in range(2000):
        cell = encode_mat_matrix(1, (1, 1), b"cell" * (level == 1999), cell)
    # A double array, stored as uint8 as MATLAB does with small whole numbers.
    values = encode_mat_element(2, TRACES.astype("u1").tobytes("F"))
    with Path("a.mat").open("wb") as file:
        scipy.io.savemat(file, {"baseline": TRACES + 1})
        file.write(opaque + cell + encode_mat_matrix(6, TRACES.shape, b"traces", values))
    assert_reads("a.mat")
    assert lg.open_capture("a.mat").traces.dtype == np.float64


def test_matlab_bit_flips_in_compressed_data_are_refused():
    scipy.io.savemat("a.mat", {"traces": TRACES}, do_compression=True)
    contents = Path("a.mat").read_bytes()
    for offset in range(140, len(contents), 17):
        damaged = bytearray(contents)
        damaged[offset] ^= 4
        Path("a.mat").write_bytes(damaged)
        assert_refused("a.mat", "damaged")


def test_lecroy_aborted_sequence():
    contents = bytearray(encode_lecroy(TRACES[:20]))
    struct.pack_into("<i", contents, 11 + 128, 10 * 22 - 1)
    struct.pack_into("<i", contents, 11 + 144, 10)
    struct.pack_into("<h", contents, 11 + 174, 20)
    Path("a.trc").write_bytes(contents)
    assert_reads("a.trc", TRACES[:10])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()]},
        {"compressors": codecs.GzipCodec(), "serializer": codecs.BytesCodec(endian="big")},
        {"compressors": None, "filters": codecs.TransposeCodec(order=(1, 0))},
        {"shards": (20, 21), "chunk_key_encoding": {"name": "v2"}},
        {"zarr_format": 2, "compressors": numcodecs.LZ4(), "order": "F"},
        {"zarr_format": 2, "compressors": numcodecs.Zlib()},
        {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    ],
)
def test_zarr_codecs(options):
    options = dict(options)
    group = zarr.open_group("a.zarr", mode="w", zarr_format=options.pop("zarr_format", 3))
    traces = TRACES.copy()
    traces[10:20, 7:14] = 5  # a chunk of the fill value is not stored
    group.create_array("traces", data=traces, chunks=(10, 7), fill_value=5, **options)
    group.create_array("meta/labels", data=np.sort(LABELS), chunks=(5,))
    assert_reads("a.zarr", traces, labels=np.sort(LABELS))
    assert_reads("a.zarr/traces", traces)


def test_zarr_unwritten_and_damaged_chunks():
    zarr.create_array("a.zarr", shape=(10**9, 22), dtype="i2", chunks=(10, 22))[:53] = TRACES
    assert_refused("a.zarr", "never written; pass --first 53 ")
    Path("a.zarr/c/2/0").write_bytes(Path("a.zarr/c/2/0").read_bytes()[:-9])
    assert_refused("a.zarr", "c/2/0 is cut short or damaged", first=53)


def test_zarr_scores_with_three_dimensions():
    scores = RNG.normal(size=(30, 3, 16))
    zarr.create_array("a.zarr", data=scores, chunks=(7, 2, 5))
    actual, expected = (
        lg.guessing_entropy(source, [1, 2, 3], at=[5]) for source in ("a.zarr", scores)
    )
    np.testing.assert_array_equal(actual.log2_ge, expected.log2_ge)


def test_sqlite_database():
    write_database("a.db", TRACES, PLAINTEXT)
    assert_reads("a.db", plaintext=PLAINTEXT)
    write_database("floats.db", TRACES / 2, PLAINTEXT)
    assert_reads("floats.db", TRACES / 2, {"raw": "float64:22"})
    with contextlib.closing(sqlite3.connect("a.db")) as database, database:
        database.execute("UPDATE traces SET wave = x'0000' WHERE trace_id = 30")
    assert_refused("a.db", "row 10 ")


@pytest.mark.parametrize("magic", [b"AG10", b"RG01", b"RG03"])
def test_keysight_segments_and_channels(magic):
    Path("a.bin").write_bytes(encode_keysight({"1": TRACES}, magic))
    assert_reads("a.bin")
    assert lg.info("a.bin").capture.units.x.scale == 1e-9
    Path("b.bin").write_bytes(encode_keysight({"1": -TRACES, "2": TRACES}, magic))
    assert_reads("b.bin:CH2")
    Path("cut.bin").write_bytes(Path("a.bin").read_bytes()[:-1])
    assert_refused("cut.bin", "cut short")


@pytest.mark.parametrize(("version", "order"), [(1, ">"), (2, "<"), (3, "<")])
def test_tektronix_frames(version, order):
    Path("a.wfm").write_bytes(encode_tektronix(TRACES, version, order))
    assert_reads("a.wfm")
    assert lg.info("a.wfm").capture.units.y == {"unit": "V", "scale": 0.5, "offset": 1}


@pytest.mark.parametrize(("high_cycles", "length"), [(10, 10), (1, 12)])
def test_vcd_toggle_counts(high_cycles, length):
    registers = RNG.integers(0, 2**32, (12 * 300, 3)) >> RNG.integers(0, 32, (12 * 300, 3))
    Path("a.vcd").write_text(encode_vcd(registers, np.arange(12 * 300) % 12 < high_cycles))
    toggles = count_toggles(registers)
    assert_reads("a.vcd", toggles[None], {"scope": "tb.dut"})
    assert_reads("a.vcd", toggles.reshape(-1, 12)[:, :length] + 8, {"trigger": "tb.start"})
    assert_refused("a.vcd", "no one-bit signal named tick", clock="tick")


def test_vcd_pads_short_traces_and_ignores_unknown_bits():
    declarations = "$var wire 1 ! clk $end $var wire 1 t go $end $var reg 4 r q $end"
    cycles = ["1t bx r", "b1 r", "b1110 r", "0t", "1t b1z r", "0t"]
    changes = " ".join(f"#{2 * i} 1! {text} #{2 * i + 1} 0!" for i, text in enumerate(cycles))
    Path("a.vcd").write_text(f"{declarations} $enddefinitions $end {changes}")
    assert lg.open_capture("a.vcd", trigger="go").traces[:].tolist() == [[0, 0, 4], [2, 0, 0]]


def test_capture_indexing_matches_numpy():
    capture = lg.open_capture(TRACES, labels=LABELS, key=bytes(range(16)))
    for index in 4, -1, (4, 2), np.s_[40:3:-7, 2:5], [9, 2, 9], LABELS == 1, np.s_[5:5]:
        np.testing.assert_array_equal(capture.traces[index], TRACES[index], strict=True)
    assert capture.key[:].tolist() == [list(range(16))] * 53
    test = lg.TTest()
    for batch in capture.iterate_batches(20):
        test.add(**batch)
    np.testing.assert_allclose(test.result().statistic, lg.detect(TRACES, labels=LABELS).statistic)
    averaged = lg.open_capture(TRACES, average=2).traces
    np.testing.assert_allclose(averaged, TRACES.reshape(53, -1, 2).mean(axis=2))


def test_matlab_text_without_columns_is_refused_at_once():
    with Path("a.mat").open("wb") as file:
        scipy.io.savemat(file, {"traces": TRACES})
        file.write(encode_mat_matrix(4, (2**31 - 1, 0), b"text", encode_mat_element(16, b"")))
    assert_refused("a.mat", "text is empty", labels="a.mat:text")
