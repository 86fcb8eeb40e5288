"""`python -m vla_robust` lists the commands."""

import ast
from pathlib import Path

COMMANDS = "evaluate fit calibrate export dry_run align trials report merge collect doctor"

if __name__ == "__main__":
    print("Usage: python -m vla_robust.COMMAND [key=value ...]. Each command has a --help.\n")
    for name in COMMANDS.split():
        about = ast.get_docstring(ast.parse(Path(__file__).with_name(f"{name}.py").read_bytes())) or ""
        print(f"  {name:<11}{about.splitlines()[0]}")
