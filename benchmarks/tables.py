"""Each section of the results file as Markdown."""

import itertools
import math
from collections.abc import Iterable, Sequence
from statistics import fmean, geometric_mean
from typing import Any

from .baselines import FORMS

Record = dict[str, Any]

_BASELINES = ("interpolated", *FORMS)
_RATIOS = ("score", "width", "median width", "rmse")
_FAULTS = ("infinite", "empty", "negative")

LABELS = {
    "fused": "Fused kernel",
    "interpolated": "Interpolating",
    "bisection": "PyTorch, bisection",
    "attention": "Attention matrix",
    "token": "Token space",
    "gram": "Gram space",
    "gated": "ICL, gated",
    "plain": "Interval",
    "bound": "Bound",
    "cdf": "CDF at 1 value",
    "groups": "4 groups",
    "weights": "Weights",
    "classes": "3 classes",
    "linear": "ICL, linear",
    "linear-cuda": "ICL, linear, CUDA",
    "smooth": "ICL, smooth",
    "ridge": "Exact ridge",
    "split": "Split ridge",
    "online-cp": "online-cp ridge",
    "cv+ridge": "CV+ ridge",
    "cv+trees": "CV+ extra trees",
    "jackknife+": "Jackknife+",
    "jackknife+ clipped": "Jackknife+, clipped",
    "forest": "Normalised forest",
    "ridge-refit": "Ridge, refitted at each of 1024 candidates",
    "ridge-exact": "Exact ridge, whole line",
    "ridge-split": "Split ridge",
    "pretraining-step": "One pretraining step, 128 tasks",
}


def fastest(times: Record, *forms: str) -> float | None:
    """The least median among the named methods and their compiled versions."""
    names = [form + mode for form in forms for mode in ("", "-compiled")]
    return min((times[k]["median"] for k in names if "median" in times.get(k, {})), default=None)


def ratios(tables: Record, method: str, measure: str = "score") -> dict[str, float]:
    """Each table's figure over that of unclipped jackknife+."""
    return {name: row[method][measure] / row["jackknife+"][measure] for name, row in tables.items()}


def headline(row: Record) -> str:
    times, rows = row["times"], []
    for method, timing in times.items():
        if "median" in timing:
            form, _, compiled = method.partition("-")
            rate = row["flops"].get(form, 0) / timing["median"]
            rows.append([
                LABELS[form] + (", `torch.compile`" if compiled else ""),
                _time(timing),
                f"{format_seconds(timing['lower'])} to {format_seconds(timing['upper'])}",
                format_ratio(timing["median"], times["fused"]["median"]),
                f"{_digits(rate / 1e9)} ({rate / row['sgemm']:.0%})" if rate else "",
            ])  # fmt: skip
    header = ["Form", "Median", "Quartiles", "Over the kernel", "GFLOP/s (of SGEMM)"]
    same, token, gram = (_speed_up(times, form) for form in ("interpolated", "token", "gram"))
    return (
        f"{format_table(header, rows)}\n\n"
        f"The kernel is **{_digits(same)}×** the fastest PyTorch form"
        f" that interpolates as it does. With what the algebra gains, it is {_digits(token)}× token"
        f" space and {_digits(gram)}× Gram space, which run the network at every candidate. One"
        f" core's SGEMM runs at {_digits(row['sgemm'] / 1e9)} GFLOP/s."
    )


def shapes(instruction_sets: Record) -> str:
    def cells(times: Record) -> tuple[str, str]:
        return _time(times["fused"]), _gain(times, "interpolated")

    def summary(name: str, cases: Record) -> list[str]:
        gains = {case: _speed_up(times, "interpolated") for case, times in cases.items()}
        first = gains.pop("headline")
        figures = (first, geometric_mean(gains.values()), min(gains.values()))
        return [name, *(f"**{_digits(figure)}×**" for figure in figures)]

    names = list(next(iter(instruction_sets.values())))
    columns = ["Headline", f"Geometric mean of {len(names) - 1} drawn shapes", "Least of them"]
    summaries = [summary(name, cases) for name, cases in instruction_sets.items()]
    each = [
        [f"`{name}`", *(cell for cases in instruction_sets.values() for cell in cells(cases[name]))]
        for name in names
    ]
    header = [f"{what}, {name}" for name in instruction_sets for what in ("Kernel", "Gain")]
    blocks = (
        format_table(["Gain over interpolating PyTorch", *columns], summaries),
        format_table(["Case", *header], each),
    )
    return "\n\n".join(blocks)


def kernel(cases: Record) -> str:
    rows = [
        [f"`{name}`", _time(row["times"]["fused"]), *(_gain(row["times"], k) for k in _BASELINES)]
        for name, row in cases.items()
    ]
    least, name = min((_speed_up(row["times"], *_BASELINES), name) for name, row in cases.items())
    return (
        f"{format_table(['Case', 'Kernel', *(LABELS[form] for form in _BASELINES)], rows)}"
        "\n\nThe least"
        f" gain over any form in any case is **{_digits(least)}×** (`{name}`)."
    )


def sets(cases: Record) -> str:
    return _estimator_table(cases, {"Gain": ("fused", "bisection")}, "Case")


def threads(cases: Record) -> str:
    rows = [
        [
            f"`{name}`",
            _time(t["1"]),
            _time(t["2"]),
            format_ratio(t["1"]["median"], t["2"]["median"]),
        ]
        for name, t in cases.items()
    ]
    return format_table(["Case", "One thread", "Two threads", "Gain"], rows)


def latency(results: Record) -> str:
    calls = {"First call ever": results["ever"], "First call in a later process": results["later"]}
    rows = [
        [k, format_seconds(t["call"]), format_seconds(sum(t.values()))] for k, t in calls.items()
    ]
    rows.append(["One query, warm", _time(results["one_query"]), ""])
    return format_table(["Call", "Beyond the imports", "With Numba's import"], rows)


def scaling(fields: Record) -> str:
    rows = [
        [
            f"{field} from {int(a):,} to {int(b):,}",
            _time(s),
            _time(t),
            format_ratio(t["median"], s["median"]),
        ]
        for field, times in fields.items()
        for (a, s), (b, t) in itertools.pairwise(times.items())
    ]
    return format_table(["Ten times the size", "Before", "After", "Cost"], rows)


def memory(jobs: Record) -> str:
    rows = [[f"`{job}`", f"{size / 1e6:.1f} MB"] for job, size in jobs.items()]
    return format_table(["Case", "Peak beyond inputs and output"], rows)


def other(jobs: Record) -> str:
    return format_table(["Job", "Time"], [[LABELS[job], _time(t)] for job, t in jobs.items()])


def estimators(shapes: Record) -> str:
    gains = {
        "ICL over the faster peer": ("linear", "online-cp", "cv+ridge"),
        "Exact ridge over online-cp": ("ridge", "online-cp"),
    }
    return _estimator_table(shapes, gains)


def smooth(shapes: Record) -> str:
    return _estimator_table(shapes, {"Gain": ("smooth", "cv+trees")})


def gated(shapes: Record) -> str:
    return _estimator_table(shapes, {"Gain": ("gated", "cv+trees")})


def questions(shapes: Record) -> str:
    return _estimator_table(shapes, {})


def lsa_questions(learners: Record) -> str:
    rows = {
        f"{features},{table}": {name.partition("-")[2] or "plain": t for name, t in times.items()}
        for features, tables in learners.items()
        for table, times in tables.items()
    }
    return _estimator_table(rows, {})


def quality(jobs: Record) -> str:
    names = ("coverage", "width", "excess", "overlap")
    rows = [
        [f"`{job}`", *(f"{q[k]:.3f} ± {q[k + '_error']:.3f}" for k in names), q["tasks"]]
        for job, q in jobs.items()
    ]
    return format_table(
        ["Method", "Coverage", "Width", "÷ the oracle's", "Overlap with it", "Tasks"], rows
    )


def widths(sizes: Record) -> str:
    def summary(tables: Record, method: str) -> list[str]:
        rows = [table[method] for table in tables.values()]
        return [
            LABELS[method],
            *(f"{geometric_mean(ratios(tables, method, k).values()):.3f}" for k in _RATIOS),
            f"{max(ratios(tables, method).values()):.2f}",
            *(f"{fmean(row[k] for row in rows):.1%}" for k in ("coverage", "top fifth")),
            " / ".join(f"{sum(row[k] for row in rows):.0f}" for k in _FAULTS),
        ]

    header = ["Score", "Mean width", "Median width", "RMSE", "Worst score", "Coverage", "Top fifth"]
    blocks = [
        format_table(
            [f"n = {int(n):,} (tables: {len(tables)})", *header, " / ".join(_FAULTS).capitalize()],
            [summary(tables, method) for method in next(iter(tables.values()))],
        )
        for n, tables in sizes.items()
    ]
    scores = [ratios(tables, "gated") for tables in sizes.values()]
    each = [[name, *(f"{s[name]:.2f}" if name in s else "" for s in scores)] for name in scores[0]]
    blocks.append(
        format_table(["The gated learner's score", *(f"n = {int(n):,}" for n in sizes)], each)
    )
    return "\n\n".join(blocks)


def distributions(tables: Record) -> str:
    def row(name: str, label: str) -> list[object]:
        found = [table[name] for table in tables.values() if name in table]
        means = (geometric_mean(one["gated"] / one[peer] for one in found) for peer in peers)
        return [label, len(found), *(f"{mean:.3f}" for mean in means)]

    peers = {name: f"÷ crepes, {name}" for name in ("plain forest", "split forest")}
    peers = {"forest": "÷ crepes, normalised forest", **peers}
    rows = [row("crps", "CRPS of `predict_cdf`"), row("groups", "Interval score with `groups`")]
    return format_table(["Geometric means at n = 99", "Tables", *peers.values()], rows)


def spectra(cases: Record) -> str:
    columns = [ratios(cases, "gated", name) for name in _RATIOS]
    rows = [
        [
            f"`{case}`",
            *(f"{column[case]:.3f}" for column in columns),
            ", ".join(f"{found[name]['coverage']:.1%}" for name in ("gated", "jackknife+")),
        ]
        for case, found in cases.items()
    ]
    rows.append(["**All**", *(f"{geometric_mean(one.values()):.3f}" for one in columns), ""])
    header = ["Score", "Mean width", "Median width", "RMSE", "Coverage, and jackknife+'s"]
    return format_table(["Over jackknife+", *header], rows)


def classes(results: Record) -> str:
    def ratio(rows: list[Record], field: str, rival: str) -> float:
        return geometric_mean(row["icl"][field] / row[rival][field] for row in rows)

    def against(rows: list[Record], rival: str) -> str:
        value = ratio(rows, "size", rival)
        error = value * math.hypot(*(row[rival]["error"] for row in rows)) / len(rows)
        return f"{value:.3f} ± {error:.3f}"

    def line(name: str, rows: list[Record]) -> list[str]:
        ours, theirs = (fmean(row[one]["coverage"] for row in rows) for one in ("icl", "mapie"))
        size = geometric_mean(row["icl"]["size"] for row in rows)
        sizes = f"{size:.2f}", against(rows, "mapie"), against(rows, "mapie-crossval")
        return [name, *sizes, f"{ratio(rows, 'seconds', 'mapie'):.2f}", f"{ours:.1%}, {theirs:.1%}"]

    parts = []
    for n, tables in results.items():
        header = [f"n = {n}", "Mean set size", "÷ MAPIE", '÷ MAPIE, `"crossval"`']
        header += ["Time ÷ MAPIE", "Coverage, and MAPIE's"]
        lines = [line(name, [row]) for name, row in tables.items()]
        parts.append(format_table(header, [*lines, line("**All**", list(tables.values()))]))
    return "\n\n".join(parts)


def _estimator_table(shapes: Record, gains: dict[str, tuple[str, ...]], of: str = "Table") -> str:
    rows = [
        [
            f"`{name}`",
            *map(_time, times.values()),
            *(
                format_ratio(fastest(times, *peers), fastest(times, ours))
                for ours, *peers in gains.values()
            ),
        ]
        for name, times in shapes.items()
    ]
    return format_table([of, *(LABELS[k] for k in next(iter(shapes.values()))), *gains], rows)


def _gain(times: Record, form: str) -> str:
    if fastest(times, form) is None:
        return "skipped"
    marks = "†" * bool(times[form]["subset"]) + "‡" * ("median" in times[f"{form}-compiled"])
    return f"{_digits(_speed_up(times, form))}×{marks}"


def _speed_up(times: Record, *forms: str) -> float:
    return fastest(times, *forms) / times["fused"]["median"]


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _time(timing: Record) -> str:
    if "skipped" in timing:
        return "skipped"
    return format_seconds(timing["median"]) + "†" * bool(timing["subset"])


def format_seconds(value: float) -> str:
    unit, name = next((u for u in ((1, "s"), (1e-3, "ms")) if value >= u[0]), (1e-6, "µs"))
    return f"{_digits(value / unit)} {name}"


def format_ratio(top: float | None, bottom: float | None) -> str:
    return "skipped" if top is None or bottom is None else f"{_digits(top / bottom)}×"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_OF_KERNELS = (headline, shapes, kernel, sets, threads, latency, scaling, memory, other)
_OF_ESTIMATORS = (
    gated,
    questions,
    lsa_questions,
    estimators,
    smooth,
    quality,
    widths,
    distributions,
    spectra,
    classes,
)
RENDERERS = {render.__name__: render for render in (*_OF_KERNELS, *_OF_ESTIMATORS)}
