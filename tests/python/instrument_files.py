"""Writers of oscilloscope, database and simulator files, for tests, fuzzer seeds and benchmarks."""

import contextlib
import io
import sqlite3
import struct

import numpy as np
import vcd


def encode_keysight(channels, magic=b"AG10"):
    """`channels` maps a label to its segments x samples."""
    size_format = "q" if magic.endswith(b"03") else "i"
    waveforms = []
    for index in range(len(next(iter(channels.values())))):
        for label, segments in channels.items():
            values = segments[index].astype("<f4")
            header = bytearray(140)
            struct.pack_into("<4i", header, 0, 140, 1, 1, values.size)
            struct.pack_into("<2d2i", header, 32, 1e-9, 0, 2, 1)
            struct.pack_into("16s", header, 112, label.encode())
            data_format = f"<ihh{size_format}"
            header += struct.pack(data_format, struct.calcsize(data_format), 1, 4, values.nbytes)
            waveforms.append(header + values.tobytes())
    body = b"".join(waveforms)
    return magic + struct.pack(f"<{size_format}i", len(body), len(waveforms)) + body


def encode_tektronix(frames, version=3, order="<"):
    """Each frame has 16 precharge and 16 postcharge points, which are not samples."""
    y_axis, x_axis, curve = {1: (166, 478, 800), 2: (168, 480, 802), 3: (168, 488, 818)}[version]
    header = bytearray(curve + 20 + 54 * (len(frames) - 1))
    header[:10] = (b"\x0f\x0f" if order == "<" else b"\xf0\xf0") + b":WFM#00%d" % version
    struct.pack_into(f"{order}bi", header, 15, 2, len(header))
    struct.pack_into(f"{order}i", header, 72, len(frames) - 1)
    struct.pack_into(f"{order}i", header, 122, 2)
    struct.pack_into(f"{order}ddi1s", header, y_axis, 0.5, 1, 0, b"V")
    struct.pack_into(f"{order}ddi1s", header, x_axis, 1e-9, 0, 0, b"s")
    end = 32 + 2 * frames.shape[1]
    struct.pack_into(f"{order}5i", header, curve, 0, 32, end, end + 32, end + 32)
    padded = np.pad(frames, ((0, 0), (16, 16)), constant_values=999)
    return bytes(header) + padded.astype(f"{order}i2").tobytes() + bytes(8)


def write_database(path, traces, plaintext):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE traces (trace_id INTEGER PRIMARY KEY, wave BLOB, plaintext BLOB, key BLOB)"
        )
        database.executemany(
            "INSERT INTO traces VALUES (?, ?, ?, NULL)",
            (
                (3 * index, trace.tobytes(), text.tobytes())
                for index, (trace, text) in enumerate(zip(traces, plaintext, strict=True))
            ),
        )


def encode_vcd(registers, trigger):
    """`registers` is cycles x registers of 32 bits in tb.dut; `trigger` has a level per cycle."""
    stream = io.StringIO()
    with vcd.VCDWriter(stream, timescale="1 ns", date="today") as writer:
        clock = writer.register_var("tb", "clk", "wire", 1, 0)
        start = writer.register_var("tb", "start", "wire", 1, 0)
        stimulus = writer.register_var("tb", "stimulus", "wire", 8, 0)
        nets = [
            writer.register_var("tb.dut", f"r{i}", "reg", 32, 0) for i in range(registers.shape[1])
        ]
        writer.register_alias("tb.dut", "clk", clock)
        writer.register_alias("tb.dut.core", "state", nets[0])
        for cycle, values in enumerate(registers.tolist()):
            for index, (net, value) in enumerate(zip(nets, values, strict=True)):
                if index == len(nets) // 2:  # the edge is listed among the changes that it causes
                    writer.change(clock, 10 * cycle + 5, 1)
                writer.change(net, 10 * cycle + 5, value)
            writer.change(start, 10 * cycle + 5, int(trigger[cycle]))
            writer.change(clock, 10 * cycle + 10, 0)
            writer.change(stimulus, 10 * cycle + 10, 255 * (1 - cycle % 2))
    return stream.getvalue()


def count_toggles(registers):
    changes = registers ^ np.pad(registers, ((1, 0), (0, 0)))[:-1]
    return np.unpackbits(changes.astype("u4").view("u1"), axis=1).sum(axis=1)
