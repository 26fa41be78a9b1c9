"""Run the demo or the tests from a checkout, with nothing installed but Python.

python run.py demo [options for `contextmode demo`]
python run.py test [options for pytest]
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / ("python.exe" if os.name == "nt" else "python")

COMMANDS = {
    "demo": (".", [SCRIPTS / "contextmode", "demo"]),
    "test": (".[dev]", [PYTHON, "-m", "pytest", "-n", "auto"]),
}


def set_up(step: str, *command: str | Path) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)
    if subprocess.call(command, cwd=ROOT):
        sys.exit(f"{step} failed. The messages above say why.")


def has_pip() -> bool:
    """False too for an environment that was left half made, or whose Python has been removed."""
    check = [PYTHON, "-c", "import pip"]
    return PYTHON.exists() and subprocess.call(check, stderr=subprocess.DEVNULL) == 0


def install(requirement: str) -> None:
    """Install once, and again if the dependencies change or the checkout moves."""
    if not has_pip():
        set_up("Making .venv", sys.executable, "-m", "venv", "--clear", VENV)
    inputs = os.fsencode(ROOT) + requirement.encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = VENV / f"installed-{hashlib.sha256(inputs).hexdigest()[:16]}"
    if not stamp.exists():
        pip = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--quiet"]
        set_up(f"Installing {requirement} into .venv", *pip, "install", "--editable", requirement)
        stamp.touch()


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 15):  # noqa: UP036 (pip, which would say so, has not run yet)
        sys.exit(f"contextmode needs Python 3.15 or later, and this is {sys.version.split()[0]}.")
    if not arguments or arguments[0] not in COMMANDS:
        sys.exit(__doc__)
    requirement, command = COMMANDS[arguments[0]]
    install(requirement)
    return subprocess.call([*command, *arguments[1:]], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
