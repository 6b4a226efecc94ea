"""The tutorial's commands give the output that it shows."""

import contextlib
import re
import shlex
from pathlib import Path

from program import run_program

CAPTURE_PART, CAMPAIGN_PART = (
    (Path(__file__).parents[2] / "docs/tutorial.md").read_text().split("\n# A nightly campaign\n")
)


def run_commands(text):
    """Return the exit status of each command, after checking the first line of its output."""
    statuses = []
    for command, first_line in re.findall(r"^\$ leakgauge (.*)\n(?=([^$`\n]*))", text, re.M):
        process = run_program(*shlex.split(command))
        assert " ".join(process.stdout.split()).startswith(first_line), process.stderr
        statuses.append(process.returncode)
    return statuses


def test_campaign_runs_from_plan_to_report(tmp_path):
    with contextlib.chdir(tmp_path):
        assert run_commands(CAMPAIGN_PART) == [0, 0, 4, 0, 0, 0]
    assert "core-7" in (tmp_path / "report/report.html").read_text()
    assert (tmp_path / "verdict.xml").exists()


def test_real_capture_gives_the_documented_output(tmp_path, data_directory):
    (tmp_path / "dpa_v2_sub.ets").symlink_to(data_directory / "dpav2/dpa_v2_sub.ets")
    with contextlib.chdir(tmp_path):
        assert run_commands(CAPTURE_PART) == [0] * 6
