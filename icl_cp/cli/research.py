"""`icl-cp train` and `icl-cp reproduce`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..settings import TrainSettings


def train(
    context: typer.Context,
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    architecture: Annotated[
        str, Option(help="dense (for one number of inputs), any-size or gated.")
    ] = TrainSettings.architecture,
    features: Annotated[
        str, Option(help="linear, or smooth (any-size only).")
    ] = TrainSettings.features,
    recipe: Annotated[
        str, Option(help="probe, or poster (the query's label masked to 0).")
    ] = TrainSettings.recipe,
    prior: Annotated[str, Option(help="poster, gaussian or mixed.")] = TrainSettings.prior,
    input_scale: Annotated[float, Option(help="The inputs' range a.")] = TrainSettings.input_scale,
    weight_scale: Annotated[
        float, Option(help="The spread of a task's weights.")
    ] = TrainSettings.weight_scale,
    noise: Annotated[
        float, Option(help="The labels' noise; its upper end for gaussian and mixed.")
    ] = TrainSettings.noise,
    n: Annotated[int, Option("--n", "-n", help="Context rows in a task.")] = TrainSettings.n,
    d: Annotated[int, Option("--d", "-d", help="Input columns.")] = TrainSettings.d,
    layers: Annotated[int, Option(help="Depth.")] = TrainSettings.layers,
    heads: Annotated[int, Option(help="Heads in a layer.")] = TrainSettings.heads,
    isotropic: Annotated[
        bool, Option("--isotropic", help="Treat all inputs alike: four numbers a head.")
    ] = TrainSettings.isotropic,
    cold_start: Annotated[
        bool, Option("--cold-start", help="Start from random weights, not gradient descent's.")
    ] = TrainSettings.cold_start,
    steps: Annotated[int, Option(help="Optimiser steps.")] = TrainSettings.steps,
    batch_size: Annotated[int, Option(help="Tasks in a step.")] = TrainSettings.batch_size,
    learning_rate: Annotated[float, Option(help="Its peak.")] = TrainSettings.learning_rate,
    seed: Annotated[
        int, Option(help="Fixes the first weights and all tasks.")
    ] = TrainSettings.seed,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Pretrain a model on synthetic tasks. To resume a stopped run, repeat its command."""
    from .. import checkpoint, training

    names = (field.name for field in dataclasses.fields(TrainSettings))
    settings = TrainSettings(**{name: context.params[name] for name in names})
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name a file, such as model.safetensors")
    if output.exists() and not overwrite:
        raise FileExistsError(f"{output} exists; pass --overwrite to replace it")
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_name(output.name + ".partial")
    if partial.exists():
        typer.echo(f"Resuming from {partial}", err=True)
    try:
        model = training.train(settings, device=device, resume_path=partial)
    except training.DivergenceError:
        partial.unlink(missing_ok=True)  # it would only stand in the way of other settings
        raise
    checkpoint.save(output, model, settings)
    partial.unlink(missing_ok=True)
    typer.echo(f"Wrote {output}")


def reproduce(
    name: Annotated[str, Argument(help="coverage, dimension, timing, shift, scaling or all.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for tables and figures.")],
    quick: Annotated[bool, Option("--quick", help="Tiny runs that only check the set-up.")] = False,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change a setting, as in --set n=10,20."),
    ] = None,
    jobs: Annotated[int, Option(min=1, help="Runs at a time on this machine.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
) -> None:
    """Reproduce the poster's results. A stopped sweep resumes where it was."""
    from .. import experiments

    for path in experiments.reproduce(
        name, output, quick=quick, changes=changes or [], jobs=jobs, scheduler=scheduler
    ):
        typer.echo(f"Wrote {path}")
