"""The performance page's plots, from sections of the results file."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .baselines import FORMS
from .cases import HEADLINE, LINEAR_TABLES, SWEEPS, Table
from .tables import LABELS, Record, fastest, ratios

_AXES = {"n": "context rows", "d": "inputs", "g": "candidates", "m": "queries"}


def kernel(cases: Record) -> Figure:
    figure, panels = _panels(len(_AXES))
    for axes, field in zip(panels, _AXES, strict=True):
        names = {value: HEADLINE._replace(**{field: value}).name for value in SWEEPS[field]}
        points = {value: cases[name]["times"] for value, name in names.items() if name in cases}
        _plot_times(axes, field, points, ("fused", "interpolated", *FORMS))
    return _with_legend(figure, "seconds a call")


def estimators(shapes: Record) -> Figure:
    figure, panels = _panels(2)
    methods = tuple(next(iter(shapes.values())))
    for axes, field in zip(panels, "nd", strict=True):
        values = sorted({getattr(table, field) for table in LINEAR_TABLES})
        names = {value: Table(**{field: value}).name for value in values}
        points = {value: shapes[name] for value, name in names.items() if name in shapes}
        _plot_times(axes, field, points, methods)
    return _with_legend(figure, "seconds for fit and intervals")


def widths(sizes: Record) -> Figure:
    shown = dict(list(sizes.items())[:3])
    figure, panels = _panels(len(shown), height=6.5)
    first = ratios(next(iter(shown.values())), "gated")
    rows = {name: index for index, name in enumerate(sorted(first, key=first.get, reverse=True))}
    for axes, (n, tables) in zip(panels, shown.items(), strict=True):
        axes.axvline(1, color="0.5", linewidth=1)
        for method, marker in {"gated": "o", "cv+trees": "x", "forest": "+"}.items():
            scores = ratios(tables, method)
            axes.plot(
                list(scores.values()), [rows[k] for k in scores], marker, label=LABELS[method]
            )
        axes.set(title=f"n = {n}", xlabel="interval score ÷ jackknife+", xlim=(0, 1.8))
        axes.set_yticks(list(rows.values()), list(rows))
    return _with_legend(figure, "")


def _panels(count: int, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    panels = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def _plot_times(axes: Axes, field: str, points: dict[int, Record], methods: tuple) -> None:
    for method in methods:
        times = [fastest(row, method) or float("nan") for row in points.values()]
        axes.loglog(list(points), times, "o-", markersize=4, label=LABELS[method])
    axes.set_xlabel(_AXES[field])


def _with_legend(figure: Figure, label: str) -> Figure:
    first = figure.axes[0]
    first.set_ylabel(label)
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return figure


PLOTS = {plot.__name__: plot for plot in (kernel, estimators, widths)}
