"""How long an unchanged rerun of `wheelmatrix build` takes in a checkout of 200,000 files."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOLDERS = 1000
FILES_IN_A_FOLDER = 200
RUNS = 3
PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "large"\nversion = "1"\n',
    "setup.py": "from setuptools import *\nsetup(packages=[], ext_modules=[Extension('large', ['m.c'])])",
    "m.c": (
        "#include <Python.h>\n"
        'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "large"};\n'
        "PyMODINIT_FUNC PyInit_large(void) { return PyModuleDef_Init(&module); }\n"
    ),
    "matrix.yaml": "engine: local\npython: 3.11\nbuilds: [{cpu: true}]\n",
    ".gitignore": "wheelhouse\n",
}


def make_checkout(root):
    for name, content in PROJECT.items():
        (root / name).write_text(content)
    for number in range(FOLDERS):
        folder = root / f"third_party/library{number // 30}/part{number}"
        folder.mkdir(parents=True)
        for index in range(FILES_IN_A_FOLDER):
            (folder / f"header{index}.h").write_text(f"// {index}\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "."], ["commit", "--quiet", "--message=all"]):
        subprocess.run([*git, *words], cwd=root, check=True, capture_output=True)


def timed(root, *argv):
    """The wall time, the CPU time and the output of a command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    done = subprocess.run(
        argv, cwd=root, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wall = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, cpu, done.stdout


def main():
    build = (sys.executable, "-m", "wheelmatrix", "build")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_checkout(root)
        wall, cpu, _ = timed(root, *build)
        print(f"the first build: {wall:.1f} s ({cpu:.1f} s of CPU)")

        reruns = [timed(root, *build) for _ in range(RUNS)]
        assert all("up to date" in output for _, _, output in reruns)
        wall, cpu, _ = sorted(reruns)[RUNS // 2]
        _, git_cpu, _ = sorted(timed(root, "git", "status") for _ in range(RUNS))[RUNS // 2]
        print(
            f"an unchanged rerun: {wall:.1f} s ({cpu:.1f} s of CPU, {cpu / git_cpu:.1f} times `git status`)"
        )
    print(f"{FOLDERS * FILES_IN_A_FOLDER:,} files, medians of {RUNS} runs")


if __name__ == "__main__":
    main()
