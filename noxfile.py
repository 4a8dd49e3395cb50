# /// script
# dependencies = ["nox>=2025.5.1", "msgspec>=0.19", "pyyaml>=6.0.2"]
# ///
"""The project's tasks. ``nox -l`` lists them, and ``scripts/nox`` installs nox if it is missing."""

import os
import shutil
import sys
from pathlib import Path

import nox

# This checkout's wheelmatrix, which needs no more than the packages above in order to plan.
sys.path.insert(0, str(Path(__file__).with_name("src")))
import wheelmatrix

nox.needs_version = ">=2025.5.1"
nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PYPROJECT = nox.project.load_toml("pyproject.toml")
NEWEST_PYTHON = "3.14"
IN_PARALLEL = ["-n", "auto", "--maxprocesses=4", "--dist=worksteal"]
# One needs a GPU, one only serves other benchmarks, and one takes hours.
NOT_RUN_BY_DEFAULT = {"gpu_agreement", "peer", "published_extensions"}
BENCHMARKS = sorted({path.stem for path in Path("benchmarks").glob("*.py")} - NOT_RUN_BY_DEFAULT)

wheelmatrix.add_nox_sessions(build_args=["--skip-unavailable"], install=["-e", "."])


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PYPROJECT, *groups))


def shell_scripts() -> list[str]:
    scripts = [".ci/run", "scripts/nox"]
    for folder in ("benchmarks", "docker", "examples", "scripts", "src", "tests"):
        scripts += sorted(str(path) for path in Path(folder).rglob("*.sh"))
    return scripts


@nox.session
def tests(session: nox.Session) -> None:
    """Run the unit tests and a few real builds from end to end. Arguments after -- go to pytest."""
    install(session, "test")
    session.run("pytest", *IN_PARALLEL, *session.posargs)


@nox.session
def integration(session: nox.Session) -> None:
    """Run the other integration tests. Those that lack a tool skip, and fail in CI."""
    install(session, "test")
    session.run("pytest", *IN_PARALLEL, "-m", "not (unit or end_to_end or slow)", *session.posargs)


@nox.session
def no_engine(session: nox.Session) -> None:
    """Run the tests that look for docker or podman, with both installed and neither answering."""
    install(session, "test")
    folder = Path(session.create_tmp()).resolve()
    podman = folder / "podman"
    podman.write_text("#!/bin/sh\nexit 125\n")
    podman.chmod(0o755)
    env = {
        "DOCKER_HOST": f"unix://{folder}/absent.sock",
        "PATH": os.pathsep.join((str(folder), os.environ["PATH"])),
        "CI": "",  # Here a test that lacks an engine is meant to skip.
    }
    session.run("pytest", "-m", "engine_lookup", *session.posargs, env=env)


@nox.session
def containers(session: nox.Session) -> None:
    """Run the tests that depend on who runs a container. CI runs this as an ordinary user."""
    install(session, "test")
    session.run("pytest", "-m", "containers", "-n", "2", *session.posargs)


@nox.session
def oldest(session: nox.Session) -> None:
    """Build in a container with the oldest cibuildwheel that pyproject.toml allows."""
    install(session, "test")
    (requirement,) = (
        line for line in PYPROJECT["project"]["dependencies"] if line.startswith("cibuildwheel")
    )
    lowest = requirement.partition(">=")[2].partition(",")[0]
    session.install(f"cibuildwheel=={lowest}")
    session.run("pytest", "-m", "cibuildwheel", *session.posargs)


@nox.session
def coverage(session: nox.Session) -> None:
    """Run the unit tests on the newest Python, and fail if they cover too little."""
    install(session)
    # The machine need not have that Python: wheelmatrix downloads it, as it does for a build.
    newest = session.run("python", "scripts/provide_python.py", NEWEST_PYTHON, silent=True, stderr=None)
    venv = Path(session.create_tmp(), "venv")
    session.run("uv", "venv", "--quiet", "--clear", f"--python={str(newest).strip()}", venv)
    requirements = nox.project.dependency_groups(PYPROJECT, "test")
    session.run("uv", "pip", "install", "--quiet", f"--python={venv}", "-e", ".", *requirements)
    arguments = ["--quiet", *IN_PARALLEL, "--cov", "--cov-report=term", "tests/unit", *session.posargs]
    session.run(str(venv / "bin/pytest"), *arguments, external=True)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, shell scripts and the layers of imports."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")
    session.run("python", "scripts/check_boundaries.py")
    session.run("shellcheck", *shell_scripts())


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the types of the source."""
    install(session, "typecheck")
    session.run("mypy")


@nox.session
def docs(session: nox.Session) -> None:
    """Regenerate the generated pages and the schemas."""
    install(session)
    for script in sorted(Path("scripts").glob("generate_*.py")):
        session.run("python", script)


@nox.session
def site(session: nox.Session) -> None:
    """Build the manual into build/site, and fail on a broken link. With `-- serve`, show it as you edit."""
    session.install(*nox.project.dependency_groups(PYPROJECT, "site"))
    session.run("mkdocs", *(session.posargs or ["build"]))


@nox.session
def release(session: nox.Session) -> None:
    """Set the version named after --, date the changelog, and build and check the sdist and the wheel."""
    session.install(*nox.project.dependency_groups(PYPROJECT, "release"))
    session.run("python", "scripts/prepare_release.py", *session.posargs)
    shutil.rmtree("dist", ignore_errors=True)
    session.run("python", "-m", "build", "--installer=uv")
    session.run("twine", "check", "--strict", *sorted(Path("dist").iterdir()))
    session.log("Nothing is committed, tagged or pushed. docs/contributing.md has the remaining steps.")


@nox.session
def tables(session: nox.Session) -> None:
    """Rewrite the tables of toolkits and torch from the compilers and the indexes."""
    install(session, "tables")
    session.run("python", "scripts/update_tables.py", *session.posargs)


@nox.session
def downstream(session: nox.Session) -> None:
    """Build published projects from their sdists, unmodified."""
    install(session, "test")
    session.run("pytest", "tests/slow/test_downstream.py", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """Test against Slurm, every nvcc, cuBLAS, and Debian's CUDA 11.8 and ROCm 6.4."""
    install(session, "test")
    session.run("pytest", "tests/slow", "--ignore=tests/slow/test_downstream.py", *session.posargs)
    if not session.posargs:
        session.run("pytest", "-m", "slow")


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks, or those named after --."""
    install(session, "test")
    for name in session.posargs or BENCHMARKS:
        session.run("python", f"benchmarks/{name}.py")


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz the binary readers with atheris. Arguments after -- go to libFuzzer."""
    install(session, "test")
    session.install("atheris")
    session.run("python", "fuzz/readers.py", *(session.posargs or ["-max_total_time=300"]))
