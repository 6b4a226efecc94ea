"""The output directory of -o, the report command, and figures in Python."""

import base64
import hashlib
import json
import pickle
import random
import re
import resource
import shlex
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import leakgauge as lg
import numpy as np
import program
import pytest

HTML_INJECTION = "<script>alert(\"é\")&'x'<b>"
BLUE, ORANGE = "rgb(0%,35.29", "rgb(90.98"


class ReportParser(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.links, self.text, self.blocks = set(), [], "", []
        self.feed((directory / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]
        self.block_start = len(self.text) if tag == "pre" else getattr(self, "block_start", 0)

    def handle_endtag(self, tag):
        if tag == "pre":
            self.blocks.append(self.text[self.block_start :])

    def handle_data(self, data):
        self.text += data


def extract_curve(svg, colour=BLUE):
    """Return the points of the longest path with `colour`; y increases downwards."""
    paths = ElementTree.fromstring(svg).findall(".//{*}path")
    lines = [path.get("d") for path in paths if colour in str(path.attrib).replace(", ", ",")]
    return np.array(re.findall(r"[ML] ([-\d.]+) ([-\d.]+)", max(lines, key=len)), dtype=float)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def generate_capture(samples=200, leak_index=70, traces=400, seed=1):
    values = np.random.default_rng(seed).integers(-20, 20, (traces, samples), dtype=np.int8)
    labels = np.arange(traces, dtype=np.uint8) % 2
    values[labels == 0, leak_index] += 100
    return values, labels


def save_capture(directory, name="traces", **options):
    for path, array in zip([f"{name}.npy", "labels.npy"], generate_capture(**options), strict=True):
        np.save(directory / path, array)
    return [directory / f"{name}.npy", "--labels", directory / "labels.npy"]


@pytest.fixture(name="result_directory")
def create_result_directory(tmp_path):
    program.run_json("detect", *save_capture(tmp_path), "--every", 100, "-o", tmp_path / "out")
    return tmp_path / "out"


def test_curve_coordinates_match_statistic():
    traces, labels = generate_capture()
    result = lg.detect(traces, labels=labels)
    x, y = extract_curve(result.figure()).T
    assert np.corrcoef(x, np.arange(200))[0, 1] > 0.99999
    assert np.corrcoef(y, result.statistic[0])[0, 1] < -0.999


def test_downsampling_preserves_single_peak(result_directory, tmp_path):
    statistic = np.random.default_rng(1).normal(size=(1, 1_000_000))
    statistic[0, 765_432] = 12
    np.save(result_directory / "statistic.npy", statistic)
    document = json.loads((result_directory / "result.json").read_text())
    document["saved_arrays"] = {"statistic": statistic.shape}
    (result_directory / "result.json").write_text(json.dumps(document))
    program.run_json("report", result_directory)
    assert (result_directory / "report.html").stat().st_size < 1e6
    x, y = extract_curve((tmp_path / "out/detection.svg").read_text()).T
    assert (x[y.argmin()] - x.min()) / np.ptp(x) == pytest.approx(0.765432, abs=1 / 1000)
    assert np.sort(y)[1] - y.min() > 50


def test_figures_option_writes_each_format(tmp_path):
    inputs = save_capture(tmp_path)
    result = program.run_json(
        "detect", *inputs, "-o", tmp_path / "all", "--figures", "pdf, PNG,svg"
    )
    assert len(result["saved_figures"]) == 6
    signatures = {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF"}
    for name in result["saved_figures"]:
        assert (tmp_path / "all" / name).read_bytes().startswith(signatures[name[-3:]])
    program.run_json("detect", *inputs, "-o", tmp_path / "none", "--figures", "none")
    assert not list((tmp_path / "none").glob("*.svg"))
    assert "img" in ReportParser(tmp_path / "none").tags


@pytest.mark.parametrize("formats", ["jpg", "svg,", "", "svg,none"])
def test_figures_option_rejects_unknown_formats(result_directory, formats):
    assert "svg, png and pdf" in program.run_expecting_error(
        "report", result_directory, "--figures", formats, status=2
    )


def test_report_is_self_contained(result_directory):
    links = ReportParser(result_directory).links
    assert len(links) >= 6
    assert all(link.startswith(("data:image/svg+xml;base64,", "#")) for link in links)


def test_report_command_reproduces_result_and_checksums(tmp_path):
    inputs = save_capture(tmp_path, name=HTML_INJECTION + " $(false) `x`")
    output_directory = tmp_path / "it's out"
    first = program.run_json(
        "detect", *inputs, "--tvla", "--window", "50:150", "-o", output_directory
    )
    command, checksums = ReportParser(output_directory).blocks
    shutil.rmtree(output_directory)
    command = command.replace("leakgauge", shlex.quote(program.PROGRAM), 1)
    subprocess.run(["sh", "-c", command], check=True, capture_output=True)
    assert json.loads((output_directory / "result.json").read_text()) == first
    assert f"{hashlib.sha256(inputs[0].read_bytes()).hexdigest()}  {inputs[0]}\n" in checksums


def test_report_escapes_file_names(tmp_path):
    output_directory = tmp_path / HTML_INJECTION
    program.run_json("detect", *save_capture(tmp_path, name=HTML_INJECTION), "-o", output_directory)
    program.run_json(
        "report",
        output_directory,
        shutil.copytree(output_directory, tmp_path / "b"),
        "-o",
        tmp_path / "both",
    )
    for directory in [output_directory, tmp_path / "both"]:
        assert HTML_INJECTION in ReportParser(directory).text
        assert "script" not in ReportParser(directory).tags
        assert "script" not in (directory / "detection.svg").read_text()


def test_report_redraws_without_traces(result_directory):
    before = read_directory(result_directory)
    for path in [
        *result_directory.glob("*.svg"),
        result_directory / "report.html",
        result_directory.parent / "traces.npy",
    ]:
        path.unlink()
    np.save(result_directory / "statistic_set0.npy", np.zeros((1, 200)))  # stale file
    program.run_json("report", result_directory)
    assert {name: read_directory(result_directory)[name] for name in before} == before


def test_overlay_uses_absolute_sample_indices(result_directory, tmp_path):
    inputs = save_capture(tmp_path, leak_index=150, seed=2)
    program.run_json("detect", *inputs, "--window", "100:200", "-o", tmp_path / "after")
    result = program.run_json(
        "report", result_directory, f"{tmp_path}/after/", "-o", tmp_path / "both"
    )
    assert [entry["label"] for entry in result["results"]] == ["out", "after"]
    svg = (tmp_path / "both/detection.svg").read_text()
    before, after = extract_curve(svg), extract_curve(svg, ORANGE)
    peaks = [line[line[:, 1].argmin(), 0] for line in (before, after)]
    assert np.interp(peaks, before[[0, -1], 0], [0, 199]) == pytest.approx([70, 150], abs=0.1)


def test_report_overlays_ge_curves_and_draws_subkey_ranks(tmp_path):
    noise = np.random.default_rng(1).normal(size=(200, 1, 256))
    for name, advantage in [("weak", 0.1), ("strong", 1)]:
        scores = noise + advantage * (np.arange(256) == 0)
        lg.run("ge", scores=scores, subkeys="00", at=[1, 5, 20], output=tmp_path / name)
    program.run_json("report", tmp_path / "weak", tmp_path / "strong", "-o", tmp_path / "both")
    svg = (tmp_path / "both/guessing-entropy.svg").read_text()
    assert extract_curve(svg, ORANGE)[:, 1].max() > extract_curve(svg)[:, 1].max() + 50
    ranked = lg.run("rank", noise[:4, 0], subkeys="00000000", output=tmp_path / "rank")
    assert ranked.saved_figures == ["subkey-ranks.svg"]


def test_comparison_does_not_overwrite_result(result_directory, tmp_path):
    other = shutil.copytree(result_directory, tmp_path / "other")
    before = read_directory(result_directory)
    assert "needs -o" in program.run_expecting_error("report", result_directory, other, status=2)
    assert "holds a result" in program.run_expecting_error(
        "report", result_directory, other, "-o", result_directory, status=2
    )
    assert "holds a result" in program.run_expecting_error(
        "report", other, "-o", result_directory, status=2
    )
    assert "1 to 6" in program.run_expecting_error(
        "report", *[result_directory] * 7, "-o", tmp_path / "x", status=2
    )
    assert read_directory(result_directory) == before


def test_output_preserves_unrelated_files_and_is_atomic(result_directory, tmp_path):
    (result_directory / "notes.txt").write_text("mine")
    inputs = save_capture(tmp_path, seed=2)
    before = read_directory(result_directory)

    def limit_file_size():  # the figures fit the limit; report.html exceeds it
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    message = program.run_expecting_error(
        "detect", *inputs, "-o", result_directory, preexec_fn=limit_file_size
    )
    assert "report.html: cannot write" in message
    program.run_expecting_error("detect", tmp_path / "missing.npy", "-o", result_directory)
    assert read_directory(result_directory) == before
    program.run_json("detect", *inputs, "-o", result_directory)
    assert read_directory(result_directory)["notes.txt"] == b"mine"
    assert read_directory(result_directory)["report.html"] != before["report.html"]


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"summary": 3}, "summary.verdict"),
        ({"summary": {"verdict": [], "tables": [{"title": "", "rows": 1}]}}, "summary.tables"),
        ({"warnings": [None]}, "warnings"),
        ({"leak": "no"}, "leak"),
        ({"saved_arrays": {"../traces": [400, 200]}}, "saved_arrays"),
        ({"saved_arrays": {"statistic": [1, -200]}}, "saved_arrays"),
        ({"saved_arrays": {"statistic": [2**40, 2**40]}}, "statistic.npy"),
        ({"saved_arrays": {"absent": [3]}}, "absent.npy"),
    ],
)
def test_report_rejects_corrupt_result(result_directory, change, expected_message):
    document = result_directory / "result.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    before = read_directory(result_directory)
    assert expected_message in program.run_expecting_error("report", result_directory)
    assert read_directory(result_directory) == before


def test_report_rejects_truncated_files_and_wrong_directory(result_directory, tmp_path):
    (result_directory / "statistic.npy").write_bytes(
        (result_directory / "statistic.npy").read_bytes()[:900]
    )
    assert "statistic.npy" in program.run_expecting_error("report", result_directory)
    (result_directory / "result.json").write_bytes(
        (result_directory / "result.json").read_bytes()[:300]
    )
    assert "not JSON" in program.run_expecting_error("report", result_directory)
    assert "name a directory that -o wrote" in program.run_expecting_error("report", tmp_path)


def mutate_json(value, rng):
    if rng.random() < 0.04:
        return rng.choice(
            [None, -1, 0, 1e308, -1e308, 1e-320, 2**62, HTML_INJECTION, "\uffff", [], {}]
        )
    if isinstance(value, dict):
        return {name: mutate_json(item, rng) for name, item in value.items()}
    return [mutate_json(item, rng) for item in value] if isinstance(value, list) else value


@pytest.fixture(name="capture_path", scope="module")
def create_capture_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "capture.h5"
    program.run_json("simulate", "-o", path, "--traces", 600, "--samples", 130, "--snr", 2)
    return path


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("info", "mean"),
        ("detect --byte 0 --model bits --every 200", "detection close-ups tests history"),
        ("detect --byte 0 --test anova", "detection close-ups statistic"),
        ("detect --byte 0 --test t2d --window 0:20", "pairs"),
        ("detect --byte 0 --test t2d --pairs 1:2,3:4", "pairs"),
        ("snr --byte 0-3", "snr snr-rows"),
        ("attack --byte 0,1 --every 200", "guesses guesses-by-traces rank"),
        ("ge --byte 0,1 --at 1,10,400", "guessing-entropy success-rate"),
    ],
)
def test_each_command_draws_figures_and_tolerates_mutated_results(
    capture_path, tmp_path, command, figures
):
    result = program.run_json(*command.split(), capture_path, "-o", tmp_path)
    assert result["saved_figures"] == [f"{name}.svg" for name in figures.split()]
    rng, success_count = random.Random(1), 0
    preserved_fields = {name: result[name] for name in ["command", "run", "saved_arrays"]}
    for attempt in range(6):
        mutated = {name: mutate_json(value, rng) for name, value in result.items()}
        (tmp_path / "result.json").write_text(json.dumps(mutated | preserved_fields))
        path = tmp_path / f"{rng.choice(list(result['saved_arrays']))}.npy"
        values = np.load(path)
        values.flat[:: attempt + 1] = rng.choice([np.nan, np.inf, -np.inf, 1e308, 0])
        np.save(path, values)
        process = program.run_program(
            "report", *[tmp_path] * (1 + attempt % 2), "-o", tmp_path / "again"
        )
        assert process.returncode == 0 or "not as leakgauge wrote it" in process.stderr, (
            process.stderr
        )
        assert process.returncode or "script" not in ReportParser(tmp_path / "again").tags
        success_count += process.returncode == 0
        preserved_fields |= {"summary": result["summary"]}
    assert success_count >= 3


def test_repr_html_contains_verdict_and_main_figure():
    traces, labels = generate_capture()
    result = lg.detect(traces, labels=labels)
    html_text = result._repr_html_()
    assert "Leak found" in html_text
    embedded = base64.b64decode(re.search(r'base64,([^"]*)', html_text)[1])
    assert np.array_equal(extract_curve(embedded), extract_curve(result.figure("detection")))
    with pytest.raises(ValueError, match="has detection, close-ups"):
        result.figure("mean")


def test_pickled_result_has_text_but_no_figures():
    traces, labels = generate_capture()
    copy = pickle.loads(pickle.dumps(lg.detect(traces, labels=labels)))
    assert copy._repr_html_() is None
    assert repr(copy).startswith("Leak found")
    with pytest.raises(ValueError, match="pickled"):
        copy.figure()
