"""The program on a machine without spare threads or without fonts."""

import os
import re
import resource
import xml.etree.ElementTree as ElementTree

import numpy as np
from program import run_json


def save_capture(directory, shape):
    rng = np.random.default_rng(0)
    np.save(directory / "a.npy", rng.integers(-99, 99, shape, "i2"))
    np.save(directory / "a_labels.npy", rng.integers(0, 2, shape[0], "u1"))
    return directory / "a.npy"


def test_run_continues_when_no_thread_can_start(tmp_path):
    def make_stacks_exceed_address_space():
        resource.setrlimit(resource.RLIMIT_STACK, (4 << 30, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))

    arguments = "detect", save_capture(tmp_path, (3000, 2000)), "--threads", 2
    result = run_json(*arguments, preexec_fn=make_stacks_exceed_address_space, timeout=30)
    assert result["strongest"] == run_json(*arguments)["strongest"]


def test_minus_sign_is_a_stroke_without_fonts(tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    environment = os.environ | {"FONTCONFIG_FILE": str(tmp_path / "fonts.conf")}
    run_json("detect", save_capture(tmp_path, (50, 9)), "-o", tmp_path / "out", env=environment)
    glyphs = ElementTree.parse(tmp_path / "out/detection.svg").findall(".//{*}defs//{*}path")
    outlines = [np.array(re.findall(r"[-\d.]+", glyph.get("d")), float) for glyph in glyphs]
    sizes = [np.ptp(outline.reshape(-1, 2), axis=0) for outline in outlines if outline.size]
    assert any(width > 3 and height < 1.5 for width, height in sizes)
