"""`icl-cp evaluate`."""

import json
import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from . import options
from .options import Features

if TYPE_CHECKING:
    from ..tables.comparison import Plan, Score

_TRAIN_ROWS = 1_000
_BY_GROUP = "icl by group"


class Compared(StrEnum):
    icl = "icl"
    jackknife = "jackknife+"
    ridge = "ridge"
    split_ridge = "split"


def evaluate(
    context: typer.Context,
    table: Annotated[
        Path, Argument(metavar="TABLE", help="Rows with known targets: CSV, TSV, xlsx or Parquet.")
    ],
    target: options.Target,
    confidence: options.Confidence = 0.9,
    method: Annotated[
        list[Compared] | None,
        Option(help="Compare these. Repeat for several.  [default: icl, jackknife+]"),
    ] = None,
    features: Annotated[
        list[Features] | None,
        Option(help="Run the icl method with these.  [default: gated, linear]"),
    ] = None,
    splits: Annotated[int, Option(min=2, max=10_000, help="Random splits.")] = 20,
    train_rows: Annotated[
        int | None,
        Option(min=2, help=f"Rows fitted in a split.  [default: 80%, {_TRAIN_ROWS:,} at most]"),
    ] = None,
    test_rows: Annotated[int, Option(min=1, help="Rows tested in a split, at most.")] = 50,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Show the coverage within each group of this.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    plot: options.Plot = None,
    checkpoint: options.Checkpoint = None,
    device: options.Device = "cpu",
    seed: options.Seed = 0,
    exclude: options.Exclude = None,
    text: options.Text = None,
    keep: options.Keep = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Compare the methods' coverage, width and time on TABLE."""
    from .peers import take_peers

    if method and Compared.icl not in method and (features or checkpoint or device != "cpu"):
        raise ValueError("--features, --checkpoint and --device apply to --method icl only.")
    options.check_output(plot, options.PLOT_SUFFIXES, [table, checkpoint])
    dataset = options.load_dataset(table, context)
    labels = take_peers(context.params, dataset)[0].get("groups")
    total = len(dataset.y)
    train_rows = train_rows or min(4 * total // 5, _TRAIN_ROWS)
    if not 2 <= train_rows < total:
        raise ValueError(f"{table} has {total} labelled rows: too few to fit some and test others.")
    test_rows = min(test_rows, total - train_rows)

    # These import PyTorch, which a mistake in a file should not wait for.
    from ..frame import Frame
    from ..learners.limits import STANDARD
    from ..ridge.jackknife import jackknife_plus
    from ..tables import comparison
    from . import classes, groups
    from .results import as_method

    rows = dataset.train.features
    columns = Frame(rows[:-1]).columns_used(rows[-1:])
    options.describe_training(dataset, set(columns))
    plan = comparison.Plan(confidence, splits, train_rows, test_rows, seed)
    if dataset.has_classes:
        record = classes.evaluate_sets(dataset, rows[columns], labels, plan)
        title = _title("sets", dataset.target, plan)
        typer.echo(
            _json(dataset.target, plan, [record]) if as_json else title + classes.as_text(record)
        )
        return

    linear_fits = len(columns) <= STANDARD.max_columns(1)
    usual = [Features.gated, Features.linear] if linear_fits else [Features.gated]
    kinds = features or ([Features.auto] if checkpoint else usual)
    own_model = f" --checkpoint {checkpoint}" if checkpoint else ""
    compared: dict[str, comparison.Intervals] = {}
    for name in method or (Compared.icl, Compared.jackknife):
        if name == Compared.jackknife:
            compared[name.value] = as_method(comparison.OnNumbers(jackknife_plus))
            continue
        for kind in kinds if name == Compared.icl else kinds[:1]:
            estimator = options.make_estimator(name, kind, checkpoint, device, seed)
            label = f"icl {kind}" if name == Compared.icl and not checkpoint else name.value
            compared[label] = as_method(estimator)
    if group and Compared.icl in (method or [Compared.icl]):
        estimator = options.make_estimator(Compared.icl, kinds[0], checkpoint, device, seed)
        compared[_BY_GROUP] = as_method(estimator, labels)
    trials = comparison.compare(compared, rows[columns], dataset.y, plan)
    scores = [comparison.score(name, trials[name], dataset.y) for name in compared]
    by_group = {
        name: groups.score_groups(trials[name], dataset.y, labels) for name in compared if group
    }

    if as_json:
        records = [_finite(score._asdict()) for score in scores]
        for record in records if group else ():
            record["groups"] = list(map(_finite, by_group[record["method"]]))
        typer.echo(_json(dataset.target, plan, records))
    else:
        typer.echo(_title("intervals", dataset.target, plan) + _as_table(scores))
        if group:
            typer.echo("\n" + groups.groups_table(group, by_group))
        if remarks := _remarks(scores, confidence, own_model):
            typer.echo("\n".join(["", *remarks]))
    if plot:
        from ..tables.figures import save_comparison

        save_comparison(plot, scores, confidence)


def _title(what: str, target: str, plan: "Plan") -> str:
    return (
        f"{100 * plan.confidence:g}% {what} for {target!r}: {plan.splits} random splits into "
        f"{plan.train_rows:,} training and {plan.test_rows:,} test rows\n\n"
    )


def _json(target: str, plan: "Plan", records: list[dict[str, Any]]) -> str:
    return json.dumps({"target": target, **plan._asdict(), "methods": records}, indent=2)


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {key: None if value == math.inf else value for key, value in record.items()}


def _as_table(scores: "list[Score]") -> str:
    line = "{:<12}{:>9}{:>17}{:>14}{:>13}".format
    lines = [line("method", "coverage", "95% interval", "median width", "ms a split")]
    for score in scores:
        interval = f"{score.coverage_lower:.1%} to {score.coverage_upper:.1%}"
        width, time = f"{score.median_width:.5g}", f"{1000 * score.seconds:.1f}"
        lines.append(line(score.method, f"{score.coverage:.1%}", interval, width, time))
    return "\n".join(lines)


def _remarks(scores: "list[Score]", confidence: float, own_model: str) -> list[str]:
    """Which methods carry the guarantee, and how to run the narrowest of those."""
    remarks = []
    names = [score.method for score in scores]
    guaranteed = [score for score in scores if score.method not in (Compared.jackknife, _BY_GROUP)]
    if Compared.jackknife in names:
        remarks.append(
            "jackknife+ is ridge on standardised columns with a tuned penalty. It guarantees "
            f"{max(0, 200 * confidence - 100):g}%, not {100 * confidence:g}%,\n"
            "and that only for a scale and penalty fixed in advance."
        )
    if len(guaranteed) > 1:
        best = min(guaranteed, key=lambda score: score.median_width)
        method, _, features = best.method.partition(" ")
        flags = f"--method {method}" + f" --features {features}" * bool(features)
        flags += own_model * (method == Compared.icl)
        if best.median_width < math.inf:
            remarks.append(f"The narrowest here that guarantees {100 * confidence:g}%: {flags}")
    if _BY_GROUP in names:
        remarks.append(
            f"Only {_BY_GROUP!r} guarantees {100 * confidence:g}% in each group: "
            "pass --group to predict."
        )
    return remarks
