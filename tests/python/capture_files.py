"""Writers that store one capture in each supported file format, for tests and fuzzer seeds."""

import io
import struct
import zipfile

import h5py
import numpy as np
import scipy.io
import trsfile
from trsfile.parametermap import TraceParameterDefinitionMap, TraceParameterMap
from trsfile.traceparameter import (
    ByteArrayParameter,
    ParameterType,
    TraceParameterDefinition,
)


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def write_trs(path, traces, plaintext):
    definitions = TraceParameterDefinitionMap()
    definitions["INPUT"] = TraceParameterDefinition(ParameterType.BYTE, 16, 0)
    headers = {trsfile.Header.TRACE_PARAMETER_DEFINITIONS: definitions}
    with trsfile.trs_open(str(path), "w", headers=headers) as file:
        for row, text in zip(traces, plaintext, strict=True):
            values = TraceParameterMap()
            values["INPUT"] = ByteArrayParameter(text.tolist())
            file.append(trsfile.Trace(trsfile.SampleCoding.SHORT, row, values))


def encode_trs_header(trace_count, samples, extra_tags=b""):
    return (
        struct.pack("<BBiBBiBBB", 0x41, 4, trace_count, 0x42, 4, samples, 0x43, 1, 2)
        + extra_tags
        + b"_\0"
    )


def encode_lecroy(traces):
    block = bytearray(b"WAVEDESC".ljust(346, b"\0"))
    struct.pack_into("<HHi", block, 32, 1, 1, 346)
    struct.pack_into("<i", block, 116, traces.size)
    struct.pack_into("<i", block, 144, len(traces))
    return b"#9000000000" + block + traces.astype("<i2").tobytes()


def write_project(path, traces, plaintext):
    """Write a ChipWhisperer project of two segments, each with one row more than numTraces."""
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("p.cwp", "tracefile0 = d\\config_0.cfg\ntracefile1 = d\\config_1.cfg\n")
        for i, rows in enumerate(np.array_split(np.arange(len(traces)), 2)):
            file.writestr(f"d/config_{i}.cfg", f"numTraces = {len(rows)}\nprefix = {i}_\n")
            file.writestr(f"d/{i}_traces.npy", encode_npy(traces[[*rows, 0]]))
            file.writestr(f"d/{i}_textin.npy", encode_npy(plaintext[rows]))


def write_all_formats(directory, traces, plaintext):
    """Write the capture in every format; return the command-line arguments that read each file."""
    hex_plaintexts = [bytes(row).hex() for row in plaintext]
    records = np.zeros(len(traces), [("trace", ">i2", traces.shape[1:]), ("pt", "u1", (16,))])
    records["trace"], records["pt"] = traces, plaintext
    arrays = {"traces": traces, "plaintext": plaintext}
    np.save(directory / "records.npy", records)
    np.save(directory / "fortran.npy", np.asfortranarray(traces.astype(">f4")))
    np.save(directory / "fortran_plaintext.npy", np.array(hex_plaintexts))
    np.savez(directory / "stored.npz", **arrays)
    np.savez_compressed(directory / "deflated.npz", **arrays)
    with h5py.File(directory / "eshard.ets", "w") as file:
        file.create_dataset("traces", data=traces, compression="gzip")
        file["metadata/plaintext"] = hex_plaintexts
    with h5py.File(directory / "ascad.h5", "w") as file:
        file["Attack_traces/traces"], file["Attack_traces/metadata"] = traces, records[["pt"]]
    with h5py.File(directory / "v73.mat", "w", userblock_size=512) as file:
        file["traces"], file["plaintext"] = traces.T, plaintext.T
    with open(directory / "v73.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    scipy.io.savemat(directory / "v4.mat", arrays, format="4")
    scipy.io.savemat(directory / "v5.mat", arrays)
    scipy.io.savemat(directory / "v7.mat", arrays, do_compression=True)
    write_trs(directory / "v2.trs", traces, plaintext)
    body = np.hstack([plaintext, traces.astype("<i2").view("u1")]).tobytes()
    (directory / "v1.trs").write_bytes(encode_trs_header(*traces.shape, b"\x44\x02\x10\0") + body)
    write_project(directory / "project.zip", traces, plaintext)
    lines = [",".join(["plaintext"] + [f"s{i}" for i in range(traces.shape[1])])]
    lines += [
        ",".join([text, *map(str, row)]) for text, row in zip(hex_plaintexts, traces, strict=True)
    ]
    (directory / "table.csv").write_text("\n".join(lines))
    names = "records.npy fortran.npy stored.npz deflated.npz eshard.ets ascad.h5 v73.mat v4.mat"
    names += " v5.mat v7.mat v2.trs v1.trs project.zip table.csv"
    plaintext_arguments = ["--plaintext", directory / "texts.txt"]
    (directory / "texts.txt").write_text("\n".join(bytes(row).hex(" ") for row in plaintext))
    (directory / "scope.trc").write_bytes(encode_lecroy(traces))
    traces.astype(">i2").tofile(directory / "bare.bin")
    return [[directory / name] for name in names.split()] + [
        [directory / "scope.trc", *plaintext_arguments],
        [directory / "bare.bin", "--raw", f"int16be:{traces.shape[1]}", *plaintext_arguments],
    ]
