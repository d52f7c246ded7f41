"""An experiment's settings, and how `--set NAME=VALUE` changes them. A tuple is swept."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..settings import TrainSettings
from .runs import Evaluation, Run

Config = dict[str, Any]

COMMON: Config = {
    "prior": "poster",
    "input_scale": 1.0,
    "weight_scale": 1.0,
    "noise": 0.5,
    "n": 50,
    "d": 5,
    "layers": 4,
    "heads": 1,
    "isotropic": False,
    "cold_start": False,
    "steps": 2000,
    "batch_size": 128,
    "learning_rate": 0.01,
    "seed": 0,
    "confidence": 0.9,
    "contexts": 400,
    "queries": 200,
    "set_queries": 5,
    "candidates": 1024,
    "device": "cpu",
}
COMMON_QUICK: Config = {"steps": 100, "batch_size": 32, "contexts": 12, "queries": 20}


def make_run(method: str, config: Config, **changes: Any) -> Run:
    """One method, trained and evaluated with `config` and these changes to it."""
    values = config | changes
    evaluation = Evaluation(**_fields_of(Evaluation, values))
    if not method.startswith("icl-"):
        return Run(method, evaluation)
    training = TrainSettings(
        recipe=method.removeprefix("icl-"), **_fields_of(TrainSettings, values)
    )
    return Run(method, evaluation, training, values["device"])


def configure(defaults: list[Config], changes: Sequence[str]) -> list[Config]:
    """Apply each NAME=VALUE to the experiments that have that setting."""
    configs = [dict(config) for config in defaults]
    for change in changes:
        name, _, text = change.partition("=")
        name = name.replace("-", "_")
        if not (owners := [config for config in configs if name in config]):
            known = ", ".join(sorted(set().union(*configs)))
            raise ValueError(f"there is no setting {name!r}; the settings are {known}")
        for config in owners:
            config[name] = _parse(name, text, config[name])
    return configs


def _parse(name: str, text: str, default: Any) -> Any:
    if isinstance(default, tuple):
        return tuple(sorted({_parse(name, part, default[0]) for part in text.split(",")}))
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text.lower()]
        return type(default)(text)
    except (KeyError, ValueError):
        example = f"{name}={str(default).lower()}"
        raise ValueError(f"cannot set {name} to {text!r}; the form is {example}") from None


def _fields_of(settings: Any, values: Config) -> Config:
    return {f.name: values[f.name] for f in dataclasses.fields(settings) if f.name in values}
