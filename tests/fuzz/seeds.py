"""Write the seed corpus of each fuzz target: seeds.py DIRECTORY."""

import gzip
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import scipy.io
import zarr
from capture_files import encode_npy, write_all_formats
from instrument_files import encode_keysight, encode_tektronix, encode_vcd

TARGETS = {
    ".npy": "npy",
    ".trs": "trs",
    ".trc": "lecroy",
    ".mat": "matlab",
    ".npz": "zip",
    ".zip": "zip",
    ".csv": "text",
    ".txt": "text",
}


def create_chunked_seed(path, libver, rows):
    with h5py.File(path, "w", libver=libver) as file:
        dataset = file.create_dataset("traces", (40, 6), "i2", chunks=(2, 3), maxshape=(rows, 6))
        dataset[:] = 1
        for index in range(5):
            dataset.attrs[str(index)] = np.arange(10)
        header_address = h5py.h5o.get_info(dataset.id).addr
    return path.read_bytes() + header_address.to_bytes(2, "little")


def generate_seeds(directory):
    rng = np.random.default_rng(0)
    traces, plaintext = rng.integers(-99, 99, (4, 5), "i2"), rng.integers(0, 256, (4, 16), "u1")
    write_all_formats(directory, traces, plaintext)
    for path in sorted(directory.iterdir()):
        if path.suffix in TARGETS and path.name != "v73.mat":
            yield TARGETS[path.suffix], path.read_bytes()
    yield "text", b"Model;X\nTime;CH1\n0,1;1\n0,2;5\n0,3;2\n0,4;7\n"
    yield "text", b',0,1,2\n0,"1,030",2,3\n1,980,5,1\n""\n'
    yield "text", b"idx;pt_byte_0;s0;s1;s2;s3;note\n0;7;1,5;2;3;4;a\n1;9;1.000,5;2;3;4;b\n"
    yield "text", b"klmnopqrklmnopqr\nabcdefghijklmnop\n"
    yield "text", b"(fixed, 0.5)\n(random, 0.25)\n"
    yield "text", b"X,CH1,Start,Increment,\nSequence,Volt,0,1e-9,\n0,1,\n1,5,\n2,2,\n3,7,\n"
    yield "text", b"Record Length,4,,0.01,1,\nSource,CH1,,0.02,5,\n,,,0.03,2,\n,,,0.04,7,\n"
    yield "gzip", gzip.compress(encode_npy(traces))
    yield "npy", encode_npy(traces) * 3
    yield "keysight", encode_keysight({"1": traces, "2": traces})
    yield "tektronix", encode_tektronix(traces)
    yield "vcd", encode_vcd(plaintext[:, :2], [1, 0, 1, 1]).encode()
    for is_compressed in False, True:
        variables = {"run": {"traces": traces, "plaintext": ["00" * 16] * 4}, "labels": [0, 1]}
        scipy.io.savemat(directory / "struct.mat", variables, do_compression=is_compressed)
        yield "matlab", (directory / "struct.mat").read_bytes()
    for name, options in ("zarr.json", {"shards": (4, 6)}), (".zarray", {"zarr_format": 2}):
        zarr.create_array(
            directory / "a.zarr", data=traces, chunks=(2, 3), overwrite=True, **options
        )
        yield "zarr", (directory / "a.zarr" / name).read_bytes()
    yield "raw", b"int16be:5\n" + traces.tobytes()
    with zipfile.ZipFile(directory / "project.zip") as project:
        parts = [
            project.read(next(name for name in project.namelist() if name.endswith(suffix)))
            for suffix in (".cwp", ".cfg", "traces.npy")
        ]
    yield "project", b"\n".join(parts)
    for libver, rows in ("earliest", None), ("latest", 40), ("latest", None):
        yield "chunks", create_chunked_seed(directory / "chunked.h5", libver, rows)
    for path in sorted((Path(__file__).parents[1] / "states").glob("*.state")):
        yield "state", path.read_bytes()[:-8]
    declarations = (
        b"NC 4\nTABLE t = [0, 3, 2, 1]\nVAR SINGLE k\nPUB MULTI p\nVAR MULTI x\nVAR MULTI y\n"
    )
    for expression in b"k ^ !p ^ y", b"k + p - y", b"k & y", b"k | p", b"k * y":
        yield "graph", declarations + b"PROPERTY y = t[x]\nPROPERTY x = " + expression


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        for index, (target, content) in enumerate(generate_seeds(Path(temporary))):
            Path(sys.argv[1], target).mkdir(parents=True, exist_ok=True)
            Path(sys.argv[1], target, f"seed{index}").write_bytes(content)
