"""Keep the results file, and the generated parts of the performance page, in step."""

import json
import re
from pathlib import Path
from typing import Any

from icl_cp.files import atomic_path

from . import plots, tables

Record = dict[str, Any]

PAGE, RESULTS, FIGURES = "performance.md", "performance.json", "figures"


def save_section(docs: Path, name: str, section: Record) -> None:
    """Replace one section's results, table and plot, and keep the others."""
    docs.mkdir(parents=True, exist_ok=True)
    _write(docs / RESULTS, json.dumps(_load(docs) | {name: section}, indent=1) + "\n")
    _update_page(docs, name, section)


def redraw(docs: Path) -> None:
    for name, section in _load(docs).items():
        _update_page(docs, name, section)


def render_section(name: str, section: Record) -> str:
    """A section's Markdown, with the machine that it was measured on."""
    results, machine = section["results"], section["environment"]
    if "skipped" in results:
        return f"Not measured: {results['skipped']}."
    where = f"{machine['cpu']}, {machine['cores']} cores, commit {machine['commit']}"
    if name == "headline":
        where += "".join(
            f", {package} {version}" for package, version in machine["versions"].items()
        )
    return f"{tables.RENDERERS[name](results)}\n\n<sub>{where}.</sub>"


def _update_page(docs: Path, name: str, section: Record) -> None:
    body = render_section(name, section)
    if name in plots.PLOTS:
        (docs / FIGURES).mkdir(exist_ok=True)
        figure = f"{FIGURES}/performance-{name}.png"
        plots.PLOTS[name](section["results"]).savefig(docs / figure, dpi=110)
        body = f"![Plot of the {name} table]({figure})\n\n{body}"
    replace_block(docs / PAGE, name, body)


def replace_block(path: Path, name: str, body: str) -> None:
    """Write `body` between a page's markers for `name`, which are appended if it has none."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    text = path.read_text(encoding="utf-8") if path.exists() else "# Performance\n"
    if start not in text:
        text += f"\n## {name.capitalize()}\n\n{start}\n{end}\n"
    text, found = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{body}\n{end}", text, flags=re.S)
    if not found:
        raise ValueError(f"{path} has {start} but no {end} after it")
    _write(path, text)


def _load(docs: Path) -> Record:
    path = docs / RESULTS
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _write(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
