"""Layout of the HTML reports, rendered in a browser."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import browser
import program
import pytest

LONG_NAME = "after <script>alert('é')<\\script> " + "and-a-very-long-name" * 5
EXPECTED_VERDICTS = {
    "masked": "Leak found",
    "quiet": "No leak found",
    "unmasked": "Leak found, key recovered",
    "pairs": "No leak found",
    "plan": "Measurement plan",
    "comparison": "Leak found",
    "dpav2": "Leak found, key recovered",
    "chipwhisperer": "Leak found, key recovered",
    "lecroy": "The capture",
}


def make_reports(root):
    capture_options = ["--fixed-vs-random", "--traces", 4000, "--samples", 200]
    masked, leak_free = root / f"{LONG_NAME}.h5", root / "quiet.h5"
    program.run_json("simulate", "-o", masked, "--shares", 2, "--snr", 1, *capture_options)
    program.run_json("simulate", "-o", leak_free, "--leakage", "none", *capture_options)
    unmasked = root / "unmasked.h5"
    program.run_json("simulate", "-o", unmasked, "--traces", 600, "--samples", 40, "--snr", 1)
    commands = {
        "masked": ["evaluate", masked],
        "quiet": ["evaluate", leak_free],
        "unmasked": ["evaluate", unmasked],
        "pairs": ["detect", leak_free, "--test", "t2d", "--window", "20:60"],
        "plan": ["plan", "--effect", 0.001],
    }
    if data_directory := os.environ.get("LEAKGAUGE_TEST_DATA"):
        commands |= {
            "dpav2": ["evaluate", Path(data_directory, "dpav2/dpa_v2_sub.ets")],
            "chipwhisperer": ["evaluate", *Path(data_directory, "chipwhisperer-aes").glob("*.cwp")],
            "lecroy": ["info", Path(data_directory, "formats/lecroy/pulse_sequence.trc")],
        }
    for name, command in commands.items():
        program.run_json(*command, "-o", root / name)
    shutil.copytree(root / "quiet", root / LONG_NAME)
    program.run_json("report", root / "masked", root / LONG_NAME, "-o", root / "comparison")
    return {name: root / name / "report.html" for name in [*commands, "comparison"]}


def inject_layout_faults(page):
    """Write a copy of `page` with every fault type that inspect_layout.js detects."""

    def overlap_labels(match):
        svg = re.sub(r'(<use [^>]*)x="[^"]*"', r'\1x="-3"', base64.b64decode(match[1]).decode())
        return "base64," + base64.b64encode(svg.encode()).decode()

    text = re.sub(r'base64,([^"]*)', overlap_labels, page.read_text())
    faults = "header{height:900px} h2{margin-bottom:-1.5em} pre{width:2000px;text-align:right}"
    faulty_page = page.with_name("faulty.html")
    faulty_page.write_text(text.replace("</style>", f"{faults}</style>"))
    return faulty_page


@pytest.fixture(name="pages", scope="module")
def create_pages(tmp_path_factory):
    return make_reports(tmp_path_factory.mktemp("reports"))


@pytest.fixture(name="layouts", scope="module")
def inspect_pages(pages, tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("browser")
    return browser.inspect_layout(
        temporary_directory, pages | {"faulty": inject_layout_faults(pages["quiet"])}
    )


@pytest.mark.parametrize("viewport", browser.VIEWPORTS)
@pytest.mark.parametrize("name", EXPECTED_VERDICTS)
def test_report_has_no_layout_faults_and_starts_with_verdict(layouts, name, viewport):
    if (name, viewport) not in layouts:
        pytest.skip("LEAKGAUGE_TEST_DATA is not set")
    page = layouts[name, viewport]
    assert page["faults"] == []
    assert page["figures"] >= 1
    assert page["first_screen"][0] == EXPECTED_VERDICTS[name]
    assert page["first_screen"][1].endswith(".")


def test_layout_inspection_detects_injected_faults(layouts):
    page = layouts["faulty", "wide"]
    assert page["first_screen"] == []
    for fault in ["overlap", "cut off", "scrolls sideways"]:
        assert any(message.startswith(fault) for message in page["faults"])
        assert fault == "scrolls sideways" or any(f"time: {fault}" in f for f in page["faults"])


def test_printed_report_starts_with_verdict_and_is_not_clipped(pages, tmp_path):
    pdf_path = tmp_path / "report.pdf"
    options = ["--no-pdf-header-footer", f"--print-to-pdf={pdf_path}"]
    browser.run_chromium(tmp_path, pages["unmasked"], *options)
    boxes = subprocess.check_output(["pdftotext", "-bbox", pdf_path, "-"], text=True)
    words = re.findall(r'xMax="([\d.]+)"[^>]*>([^<]*)</word>', boxes)
    width = float(re.search(r'<page width="([\d.]+)"', boxes)[1])
    assert max(float(right) for right, _ in words) < width - 40
    first_page = " ".join(re.findall(r">([^<]*)</word>", boxes.split("</page>")[0]))
    assert "Leak found in 600 traces" in first_page
    assert "checksums" in [word for _, word in words]
    pdf_pages = boxes.split("</page>")[:-1]
    assert (
        min(pdf_page.count("</word>") for pdf_page in pdf_pages) >= 5
    )  # a figure split across pages has no caption
