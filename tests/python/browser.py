"""Helpers that render reports in headless Chromium with networking disabled."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote

VIEWPORTS = {"wide": (1280, 720), "tablet": (600, 800), "narrow": (360, 640)}


def run_chromium(temporary_directory, page, *options):
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",  # containers lack the namespaces that it needs
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={temporary_directory / 'profile'}",
        *options,
        page.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def inspect_layout(temporary_directory, pages):
    """Return inspect_layout.js's output by (name, viewport); `pages` maps names to paths."""
    cases = [(name, viewport) for name in pages for viewport in VIEWPORTS]
    frames = "".join(
        '<iframe src="{}" width="{}" height="{}"></iframe>'.format(
            pages[name].as_uri(), *VIEWPORTS[viewport]
        )
        for name, viewport in cases
    )
    script = Path(__file__).with_name("inspect_layout.js").read_text()
    harness = temporary_directory / "harness.html"
    harness.write_text(f'<!DOCTYPE html><div id="figure"></div><script>{script}</script>{frames}')
    dom = run_chromium(temporary_directory, harness, "--allow-file-access-from-files", "--dump-dom")
    layouts = json.loads(unquote(re.sub("<[^>]*>", "", dom)))
    return dict(zip(cases, layouts, strict=True))
