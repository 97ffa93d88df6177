"""What every benchmark shares: its flags, and its report as JSON and as a table."""

import json
import platform
import subprocess
from argparse import ArgumentParser
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

PACKAGES = {"cmlm_plugin", "torch", "numba", "fairseq", "ctranslate2"}
Row = dict[str, Any]


def parser(description: str | None, *, device: bool = True, rounds: bool = True) -> ArgumentParser:
    made = ArgumentParser(description=description)
    made.add_argument("--out", type=Path, default=Path("runs/bench"))
    if device:
        made.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    if rounds:
        made.add_argument("--rounds", type=int, default=3)
    return made


def run(*command: object) -> str:
    """A command's output. A string is split at spaces, and a path is kept whole."""
    words = [word for one in command for word in (one.split() if isinstance(one, str) else [one])]
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{words[0]} failed:\n{done.stderr}")
    return done.stdout


def print_table(rows: list[Row]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"
        return str(value)

    columns = [name for name, value in rows[0].items() if not isinstance(value, list | dict)]
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row[one]) for one in columns] for row in rows),
    ]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines))


def report(path: Path, device: str, **tables: list[Row]) -> None:
    machine = {
        "cpu": torch.cpu.get_capabilities().get("cpu_name"),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "python": platform.python_version(),
    } | {one.name: one.version for one in distributions() if one.name in PACKAGES}
    print(", ".join(f"{name} {value}" for name, value in machine.items() if value), end="\n\n")
    for rows in tables.values():
        print_table(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, **tables}, indent=1) + "\n")
