"""Draws the library's figure data with matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In the order of lg_color.
_COLORS = ["C0", "C1", "C2", "C3", "C4", "C5", "black", "grey", "silver", "goldenrod"]


def _escape_text(text: str | None) -> str:
    return (text or "").replace("$", r"\$")


def _draw_series(axes: "Axes", series: dict[str, Any], color: str, label: str | None) -> None:
    x, low, high = np.array(series["points"], float).reshape(-1, 3).T
    style: dict[str, Any] = {"color": color, "label": _escape_text(label)}
    line_style = "--" if series["is_dashed"] else "-"
    if series["mark"] == "line":  # a point stands for the range of several samples
        if not np.array_equal(low, high, equal_nan=True):
            x, high = x.repeat(2), np.c_[low, high].ravel()
        axes.plot(x, high, linestyle=line_style, linewidth=1, **style)
    elif series["mark"] == "band":
        axes.fill_between(x, low, high, alpha=0.25, linewidth=0, **style)
    elif series["mark"] in ("dots", "rings"):
        axes.plot(x, high, "o", fillstyle="full" if series["mark"] == "dots" else "none", **style)
    else:
        for start, end in zip(low, high, strict=True):
            if series["mark"] == "level":
                axes.axhline(end, linestyle=line_style, linewidth=1, **style)
            else:
                axes.axvspan(start, end, alpha=0.25, **style)
            style["label"] = None


def draw_chart(chart: dict[str, Any], axes: "Axes | None") -> "Axes":
    """Draw all panels of `chart` on one Axes, with a colour for each panel's own series."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(layout="constrained")[1]
    if grid := chart["map"]:
        values = np.array(grid["values"], float).reshape(grid["rows"], -1)
        image = axes.imshow(values, origin="lower", extent=(*grid["range"], *grid["range"]))
        axes.figure.colorbar(image, ax=axes, label=_escape_text(grid["label"]))
    for index, panel in enumerate(chart["panels"]):
        for series in panel["series"]:
            color, label = _COLORS[series["color"]], series["label"]
            if series["color"] == 0 and len(chart["panels"]) > 1:
                color, label = f"C{index}", panel["title"]
            _draw_series(axes, series, color, label)
    axes.set_title(_escape_text(chart["title"]))
    for name in "x", "y":
        axes.set(**{f"{name}label": _escape_text(chart[name]["label"])})
        if chart[name]["is_logarithmic"]:
            axes.set(**{f"{name}scale": "log"})
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        axes.legend(entries.values(), entries, fontsize="small", ncols=1 + len(entries) // 9)
    return axes
