"""The `icl-cp` command. Commands import their libraries when they run, so `--help` is quick."""

import io
import sys
import warnings

import typer

from . import evaluate, predict, research
from .options import note

app = typer.Typer(
    help="Prediction intervals with guaranteed coverage, by full conformal prediction.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (predict.predict, evaluate.evaluate, research.train, research.reproduce):
    app.command()(command)


def main() -> None:
    """Run the command line. A mistake becomes one line and status 1, a warning one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    shown: set[str] = set()

    def show_once(message: Warning | str, category: type, *rest: object, **more: object) -> None:
        # Every split and every question words a lack of rows in its own way.
        subject = "rows" if category.__name__ == "TooFewRowsWarning" else str(message)
        if subject not in shown:
            shown.add(subject)
            note(f"Warning: {message}".replace("confidence_level=", "--confidence "))

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_once
            app(prog_name="icl-cp")
    except (ValueError, OSError, ArithmeticError) as error:
        if isinstance(error, OSError) and error.filename:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        raise SystemExit(1) from None
