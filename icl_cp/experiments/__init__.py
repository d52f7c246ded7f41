"""The poster's experiments.

Each module has `DEFAULTS` and `QUICK`, its settings, and `run(config, sweep)`, which returns its
tables and figures by name.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files import atomic_path
from . import coverage, dimension, scaling, shift, timing
from .config import configure
from .sweep import Sweep

EXPERIMENTS = {
    "coverage": coverage,
    "dimension": dimension,
    "timing": timing,
    "shift": shift,
    "scaling": scaling,
}


def reproduce(
    name: str,
    folder: Path,
    *,
    quick: bool = False,
    changes: Sequence[str] = (),
    jobs: int = 1,
    scheduler: str | None = None,
) -> Iterator[Path]:
    """Run one experiment or "all", and yield each file once it is written.

    `changes` are NAME=VALUE strings. Finished runs are kept in `folder`/runs, and reused.
    """
    if name != "all" and name not in EXPERIMENTS:
        raise ValueError(f"no experiment is named {name!r}; choose {', '.join(EXPERIMENTS)} or all")
    chosen = EXPERIMENTS if name == "all" else {name: EXPERIMENTS[name]}
    defaults = [module.DEFAULTS | (module.QUICK if quick else {}) for module in chosen.values()]
    configs = configure(defaults, changes)
    folder.mkdir(parents=True, exist_ok=True)
    sweep = Sweep(folder / "runs", jobs, scheduler)
    for module, config in zip(chosen.values(), configs, strict=True):
        for stem, (table, figure) in module.run(config, sweep).items():
            with atomic_path(path := folder / f"{stem}.csv") as temporary:
                table.to_csv(temporary, index=False)
            yield path
            if figure is not None:
                with atomic_path(path := folder / f"{stem}.png") as temporary:
                    figure.savefig(temporary, dpi=90, metadata={"Description": json.dumps(config)})
                yield path
