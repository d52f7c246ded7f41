"""`icl-cp predict`."""

import math
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from . import options
from .options import Features, Method, Side


def predict(
    context: typer.Context,
    train: Annotated[
        Path, Argument(metavar="TRAIN", help="Rows with known targets: CSV, TSV, xlsx or Parquet.")
    ],
    new: Annotated[Path, Argument(metavar="NEW", help="The rows to predict.")],
    target: options.Target,
    confidence: options.Confidence = 0.9,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write a .csv, .tsv, .xlsx or .parquet."),
    ] = None,
    plot: options.Plot = None,
    side: Annotated[
        Side | None, Option(help="Give only this bound, which holds at the confidence level.")
    ] = None,
    exceeds: Annotated[
        list[float] | None,
        Option(metavar="VALUE", help="Add the probability of exceeding this. Repeat for several."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the guarantee within each group of this.")
    ] = None,
    weight: Annotated[
        str | None,
        Option(metavar="COLUMN", help="How much likelier each row is in NEW's population."),
    ] = None,
    method: Annotated[
        Method, Option(help="In-context learning, full conformal ridge or split ridge.")
    ] = Method.icl,
    features: Annotated[
        Features, Option(help="The icl method's learner. auto is gated, or the checkpoint's.")
    ] = Features.auto,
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
    """Add prediction, lower and upper to each row of NEW, or a set of classes for text."""
    from ..tables import writing
    from .peers import take_peers

    icl_only = {"features": features != Features.auto, "device": device != "cpu"} | {
        name: context.params[name] for name in ("checkpoint", "side", "exceeds", "group", "weight")
    }
    for name, is_given in icl_only.items():
        if is_given and method != Method.icl:
            raise ValueError(f"--{name} applies to --method icl only.")
    if not all(map(math.isfinite, exceeds or ())):
        raise ValueError("--exceeds must be a finite number.")
    options.check_output(output, writing.SUFFIXES, [train, new, checkpoint])
    options.check_output(plot, options.PLOT_SUFFIXES, [train, new, checkpoint])
    dataset = options.load_dataset(train, context)
    rows = dataset.read_new(new)
    peers, new_peers = take_peers(context.params, dataset, rows)
    writing.check_fits(rows.table, output)

    # These import PyTorch, which a mistake in a file should not wait for.
    from ..estimators import ICLConformalClassifier
    from . import classes, results

    x, y, x_new = dataset.train.features, dataset.y, rows.features
    model: Any
    with warnings.catch_warnings(record=True) as caught:
        if dataset.has_classes:
            model = ICLConformalClassifier().fit(x, y, **peers)
            added, notes = classes.predict_sets(model, dataset, rows, confidence, new_peers, caught)
        else:
            model = options.make_estimator(method, features, checkpoint, device, seed)
            ends = results.ends(model.fit(x, y, **peers), x_new, confidence, side, new_peers)
            added = results.named_ends(ends, side)
            notes = list(results.infinite_notes(rows, added, len(y), caught))
            added |= results.chances_of_exceeding(model, x_new, exceeds or [], peers, new_peers)

    fitted = set(model.frame_.columns_used(x_new))
    options.describe_training(dataset, fitted)
    results.show_warnings(caught, rows)
    for remark in [
        *rows.table.notes,
        *results.far_rows_notes(x, rows, fitted),
        *notes,
    ]:
        options.note(remark)
    if plot:  # first, as a reader such as `head` may stop the output
        from ..tables.figures import save_intervals

        save_intervals(plot, ends, dataset.target, confidence)
    categories = {name for name, column in dataset.columns.items() if column.kind == "text"}
    writing.write_results(rows, added, output, categories.union(text or ()))
