"""--redact-key, --about and --junit."""

import json
import stat
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import leakgauge as lg
import numpy as np
import pytest
from program import run_expecting_error, run_json, run_program
from test_report import HTML_INJECTION, ReportParser

KEY = "8f1c2a6e5b9d4073c1e8f6a2d5b7903e"


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_numbers(value, name=""):
    """Yield (member name, number) for all numbers of a JSON document."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from list_numbers(item, key if isinstance(value, dict) else name)
    elif isinstance(value, int):
        yield name, value


def assert_hides_keys(directory, terminal_text, *hex_keys):
    for key in map(bytes.fromhex, hex_keys):
        assert key.hex() not in terminal_text
        for path in Path(directory).iterdir():
            contents = path.read_bytes()
            assert key not in contents
            assert key.hex().encode() not in contents.lower()
            if path.suffix == ".npy":
                array = np.load(path)
                assert 256 not in array.shape
                assert len(array) != 16 or not all(map(np.isin, key, array))
        if Path(directory, "result.json").exists():
            numbers = {}
            for name, number in list_numbers(
                json.loads(Path(directory, "result.json").read_text())
            ):
                numbers.setdefault(name, []).append(number)
            assert list(key) not in numbers.values()
        cells = ReportParser(Path(directory)).text.split()
        assert not all(f"{byte:02x}" in cells for byte in key)


@pytest.mark.parametrize(
    "arguments", [["evaluate"], ["attack", "--every", 200], ["attack", "--method", "template"]]
)
def test_redacted_output_has_ranks_but_no_key(arguments):
    lg.simulate(f"{KEY}.h5", traces=800, samples=40, snr=2, key=KEY)
    process = run_program(*arguments, f"{KEY}.h5", "--key", KEY, "--redact-key", "-o", "out")
    assert_hides_keys("out", process.stdout, KEY)
    result = json.loads(Path("out/result.json").read_text())
    attack = result.get("attack", result)
    assert (attack["key"], attack["key_verified"]) == (None, True)
    assert [byte["rank"] for byte in attack["bytes"]] == [1] * 16
    assert Path("out/report.html").stat().st_mode & stat.S_IRGRP
    run_json("report", "out")


def test_redaction_of_real_capture_and_of_stored_result(data_directory):
    capture = data_directory / "dpav2/dpa_v2_sub.ets"
    attack = run_json("attack", capture, "-o", "full")
    assert attack["key"] != attack["subkeys"]  # the last round key
    process = run_program("evaluate", capture, "--redact-key", "-o", "out")
    assert "Recovered the key (redacted)" in process.stdout
    assert_hides_keys("out", process.stdout, attack["key"], attack["subkeys"])
    process = run_program("report", "full", "--redact-key", "-o", "shared")
    assert_hides_keys("shared", process.stdout, attack["key"], attack["subkeys"])
    assert "another" in run_expecting_error("report", "full", "--redact-key", status=2)


def test_streamed_attack_redacts_a_single_subkey():
    lg.simulate("a.npy", traces=500, samples=20, snr=2, key=KEY)
    analysis = lg.Cpa("sbox-out", byte=0, redact_key=True)
    result = analysis.update(np.load("a.npy"), np.load("a_plaintext.npy")).result()
    assert KEY[:2] not in repr(result)
    assert (result.subkeys, result.bytes[0].subkey) == (None, None)
    assert "scores" not in result.arrays


@pytest.mark.parametrize(
    ("options", "element"),
    [
        ({"leakage": "hw"}, "failure"),
        ({"leakage": "none"}, None),
        ({"traces": 8, "leakage": "none"}, "error"),
    ],
)
def test_about_and_junit(options, element):
    lg.simulate("a.h5", fixed_vs_random=True, **options)
    about = {"device": HTML_INJECTION, "firmware": "v=2"}
    arguments = [f"--about={name}={text}" for name, text in about.items()]
    for _ in range(2):
        result = run_json(
            "detect",
            *arguments,
            "a.h5",
            "--alpha",
            0.001,
            "--require-effect",
            1,
            "-o",
            "out",
            "--junit",
            "ci.xml",
        )
    assert result["about"] == lg.info("a.h5", about=about).about == about
    report = ReportParser(Path("out"))
    assert HTML_INJECTION in report.text
    assert "script" not in report.tags
    suite = ElementTree.parse("ci.xml").find("testsuite")
    assert {node.get("name"): node.get("value") for node in suite.iter("property")} == about
    assert [node.tag for node in suite.find("testcase")][:-1] == [element] * bool(element)
    assert "KEY=VALUE" in run_expecting_error("info", "a.h5", "--about", "bench", status=2)
    assert "is an input" in run_expecting_error("detect", "a.h5", "--junit", "a.h5", status=2)
