"""What the benchmarks for a card share: their cases, and NVIDIA's assembler."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from problems import EVERY_KIND, EVERY_RULE, PROBLEMS

import cajax as cx
from cajax._base.parts import configure
from cajax._learning.rules import RULES

MOST_STACK = 4096  # bytes for each thread, which the driver reserves outside JAX's pool
CASES = [(problem, "recommended") for problem in EVERY_KIND]
CASES += [(problem, rule) for rule, problem in EVERY_RULE.items() if rule != "recommended"]


def instance_and_rule(problem, rule):
    return PROBLEMS[problem]() if problem in PROBLEMS else cx.load_instance(problem), configure("rule", RULES, rule)


def ptxas():
    """That of the extra `gpu-compile`, or else one on the path; or None."""
    wheels = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", [])
    folders = [str(folder) for wheel in wheels for folder in Path(wheel).glob("*/bin")]
    return shutil.which("ptxas", path=os.pathsep.join([*folders, os.environ["PATH"]]))


def registers_and_stack(kernels):
    """The most that any of them takes in each thread, as `ptxas` assembles it."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for kernel in kernels:
            Path(folder, "kernel.ptx").write_text(kernel.ptx)
            command = ptxas(), "-v", "-arch=" + re.search(r"sm_\d+", kernel.ptx)[0], "kernel.ptx"
            report = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if report.returncode:
                raise SystemExit(f"ptxas refused a kernel: {report.stderr:.500}")
            found.append([int(re.search(rf"(\d+) {unit}", report.stderr)[1]) for unit in ("registers", "bytes stack")])
    return tuple(map(max, zip(*found, strict=True)))
