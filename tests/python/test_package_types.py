"""Static types, signatures, warnings, plots and data frames of the package."""

import inspect
import os
import subprocess
import sys

import leakgauge as lg
import nbclient
import nbformat
import numpy as np
import pytest
import scipy.stats
from matplotlib.figure import Figure
from program import ROOT

RNG = np.random.default_rng(0)
GROUPS = RNG.integers(0, 2, 300)
TRACES = RNG.normal(size=(300, 16)) + np.outer(GROUPS, np.arange(16) == 7)
EXPECTED_T = scipy.stats.ttest_ind(*(TRACES[g == GROUPS] for g in (0, 1)), equal_var=False)[0]


def test_mypy_accepts_options_and_rejects_misspellings(tmp_path):
    lines = [
        "import leakgauge as lg",
        'found: bool = lg.detect("a.trs", order=2).leak',
        'key: str = lg.evaluate("a.trs", window=(0, 9)).attack.key',
        "peak: float = lg.TTest(2, alpha=0.01).update([[1]], [0]).result().statistic.max()",
        'lg.detect("a.trs", ordre=2)',
        'lg.detect("a.trs").leek',
        'lg.detect("a.trs", test="tt")',
        "lg.Snr(clases=2)",
    ]
    (tmp_path / "client.py").write_text("\n".join(lines))
    output = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "client.py"],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert [int(line.split(":")[1]) for line in errors] == [5, 6, 7, 8], output


@pytest.mark.parametrize("function", [lg.detect, lg.TTest.__init__, lg.evaluate])
def test_signature_and_docstring_list_options(function):
    parameters = inspect.signature(function).parameters
    assert parameters["alpha"].kind is inspect.Parameter.KEYWORD_ONLY
    assert "options" not in parameters
    assert "(default: 0.05)" in function.__doc__


def test_result_warnings_are_issued_at_the_caller():
    traces, groups = np.tile(TRACES, (2, 1)), np.tile(GROUPS, 2)
    with pytest.warns(lg.LeakgaugeWarning) as issued:
        result = lg.detect(traces, labels=groups)
    assert [str(warning.message) for warning in issued] == result.warnings
    assert issued[0].filename == __file__


def test_plot_and_dataframe_hold_the_statistic():
    result = lg.detect(TRACES, labels=GROUPS, window=(4, 12))
    axes = Figure().subplots()
    assert result.plot(axes) is axes
    expected = np.c_[np.arange(4, 12), EXPECTED_T[4:12]]
    np.testing.assert_allclose(max((line.get_xydata() for line in axes.lines), key=len), expected)
    np.testing.assert_allclose(result.to_dataframe()[["sample", "statistic"]], expected)
    with pytest.raises(ValueError, match="samples"):
        result.to_dataframe("missing")


def test_plot_draws_map_of_pairs():
    axes = lg.detect(TRACES, labels=GROUPS, test="t2d").plot(Figure().subplots())
    assert axes.images[0].get_array().shape == (16, 16)


def test_example_notebook_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    notebook = nbformat.read(ROOT / "examples/capture_to_guessing_entropy.ipynb", 4)
    nbclient.execute(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert any(" True" in output.get("text", "") for output in outputs)
