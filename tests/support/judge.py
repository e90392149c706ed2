"""transformers and PEFT, in an environment of their own: they judge tpuline, and are never its dependencies."""

import json
import subprocess
import sys
from pathlib import Path

from .environments import kept_python  # Relative, since a benchmark imports this module by another name.

PINS = ("torch==2.13.0", "transformers==5.27.1", "peft==0.22.0")


def install(folder):
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", "--no-compile", *PINS], check=True)


def judged(question, *cases):
    """What the function of that name in judging.py gives for each case, which is a list of its arguments."""
    command = [kept_python(repr(PINS), install), "-I", Path(__file__).with_name("judging.py"), question]
    done = subprocess.run(command, input=json.dumps(cases, default=str), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
