"""The options and checks that `predict` and `evaluate` share."""

import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ..files import check_writable

if TYPE_CHECKING:
    from ..estimators import ICLConformalRegressor
    from ..tables.columns import Dataset
    from ..tables.comparison import OnNumbers

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_LISTED = 12
# The only values that these options may have when the target is text.
_WITH_CLASSES: dict[str, set[str]] = {
    "method": {"icl"},
    "features": {"auto", "gated"},
    "device": {"cpu"},
    **{name: set() for name in ("checkpoint", "side", "exceeds", "plot")},
}


class Method(StrEnum):
    icl = "icl"
    ridge = "ridge"
    split_ridge = "split"  # `split` is a method of str


class Features(StrEnum):
    auto = "auto"
    gated = "gated"
    linear = "linear"
    smooth = "smooth"


class Side(StrEnum):
    lower_bound = "lower"  # `lower` and `upper` are methods of str
    upper_bound = "upper"


class DecimalMark(StrEnum):
    point = "point"
    comma = "comma"


def _level(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"--confidence must be between 0 and 1, as in 0.9, not {value:g}.")
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"--encoding {name} is not known. Try cp1252 or utf-16.") from None
    return name


def _columns(help: str) -> typer.models.OptionInfo:
    return Option(metavar="COLUMN", help=f"{help} Repeat for several.")


Target = Annotated[str, Option("--target", "-t", metavar="COLUMN", help="The column to predict.")]
Confidence = Annotated[
    float, Option(callback=_level, help="The share of true values that the results cover.")
]
Checkpoint = Annotated[
    Path | None, Option(metavar="FILE", help="A model from `icl-cp train`, for the icl method.")
]
Device = Annotated[str, Option(help="Where the icl method runs: cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes the random splits.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw a .png, .pdf or .svg figure.")]
Exclude = Annotated[list[str] | None, _columns("Do not fit this column.")]
Text = Annotated[list[str] | None, _columns("Read this column as categories.")]
Keep = Annotated[list[str] | None, _columns("Fit this column though it looks like an identifier.")]
Missing = Annotated[
    list[str] | None,
    Option(metavar="MARK", help="Read this as a gap, such as -999. Repeat for several."),
]
Decimal = Annotated[DecimalMark | None, Option(help="The decimal mark, if a file is ambiguous.")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read a date like 01/02/2024.")
]
Encoding = Annotated[str, Option(callback=_encoding, help="The encoding of text files.")]


def note(message: str) -> None:
    """Tell the user something, apart from the results."""
    typer.echo(message, err=True)


def listed(names: Sequence[str]) -> str:
    """The first few names, for a note."""
    more = len(names) - _LISTED
    return ", ".join(map(repr, names[:_LISTED])) + f" and {more:,} more" * (more > 0)


def load_dataset(path: Path, context: typer.Context) -> "Dataset":
    """Read a labelled table as the command's options say."""
    from ..tables.columns import Dataset, Reading
    from ..tables.table import fold

    given = context.params
    # The columns of --group and --weight are read even if they are not to be fitted.
    group, weight = ([given[name]] if given.get(name) else [] for name in ("group", "weight"))
    needed = set(map(fold, group + weight))
    reading = Reading(
        given["target"],
        exclude=[name for name in given["exclude"] or () if fold(name) not in needed],
        text=[*(given["text"] or ()), *group],
        keep=[*(given["keep"] or ()), *weight],
        missing=given["missing"] or (),
        decimal={"point": ".", "comma": ","}.get(given["decimal"]),
        day_first=given["day_first"],
        encoding=given["encoding"],
    )
    dataset = Dataset(path, reading)
    if dataset.has_classes:
        _refuse_options_for_numbers(dataset.target, given)
    return dataset


def _refuse_options_for_numbers(target: str, given: dict[str, Any]) -> None:
    for name, allowed in _WITH_CLASSES.items():
        value = given.get(name) or ()
        if not set(value if isinstance(value, list | tuple) else [value]) <= allowed:
            raise ValueError(
                f"{target!r} is read as classes, so leave out --{name}, which is for numbers."
            )


def make_estimator(
    method: str, features: str, checkpoint: Path | None, device: str, seed: int
) -> "ICLConformalRegressor | OnNumbers":
    from .. import estimators
    from ..tables.comparison import OnNumbers
    from .results import as_method

    if method == Method.ridge:
        return OnNumbers(as_method(estimators.RidgeConformalRegressor()))
    if method == Method.split_ridge:
        return OnNumbers(as_method(estimators.SplitRidgeConformalRegressor(random_state=seed)))
    return estimators.ICLConformalRegressor(checkpoint, str(features), device)


def describe_training(dataset: "Dataset", fitted: set[str]) -> None:
    """Say which rows and columns of the table were left out."""
    for message in dataset.train.table.notes:
        note(message)
    if count := dataset.unlabelled:
        note(f"Left out {count:,} row{'s' * (count > 1)} with no {dataset.target!r}.")
    if doubt := _doubt_about_target(dataset):
        note(doubt)
    if dataset.identifiers:
        names = listed(dataset.identifiers)
        note(f"Not fitted, as identifiers: {names}. To fit one, pass it to --keep.")
    if unused := [name for name in dataset.train.features if name not in fitted]:
        note(f"Not fitted, as identifiers, constant or nearly empty: {listed(unused)}.")


def _doubt_about_target(dataset: "Dataset") -> str | None:
    """A note if the user may have meant classes and got numbers, or the reverse."""
    values, target = set(dataset.y.tolist()), repr(dataset.target)
    if not dataset.has_classes:
        if len(values) == 2:
            return f"{target} has only two values. If they are classes, pass it to --text."
        return None
    words = sorted(value for value in values if not re.fullmatch(r"[-+]?[\d.,]+", value))
    if 0 < len(words) < len(values) / 4:
        return (
            f"{target} is read as classes, though most of them are numbers. To get intervals, "
            f"name these with --missing: {listed(words)}."
        )
    return None


def check_output(path: Path | None, suffixes: Sequence[str], inputs: Sequence[Path | None]) -> None:
    """Refuse, before the work starts, a file that cannot or must not be written."""
    if path is None:
        return
    for source in inputs:
        if source and source.exists() and path.exists() and path.samefile(source):
            raise ValueError(f"{path} is an input. Choose another name for the output.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file, such as {path / 'out'}{suffixes[0]}.")
    if path.suffix.lower() not in suffixes and not path.is_char_device() and not path.is_fifo():
        raise ValueError(f"Cannot write {path}: the name must end in one of {' '.join(suffixes)}.")
    check_writable(path)
