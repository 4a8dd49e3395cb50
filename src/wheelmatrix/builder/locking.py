"""Pinning everything that a plan's builds would choose."""

import contextlib

from wheelmatrix.builder import sources
from wheelmatrix.engine import containers, images
from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Compile, Part, Plan
from wheelmatrix.planning.packages import Packages
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.toolchain import gcc, pythons, requirements, tools
from wheelmatrix.toolchain.conda import NoSolutionError
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.toolchains import Toolchains
from wheelmatrix.util.versions import Platform


def pin_all(plan: Plan, pins: Pins) -> None:
    """Ask ``pins`` for everything, so that its ``used`` is the whole lock. No toolchain is installed."""
    plan_sources = sources.Sources(plan, pins, with_versions=False)
    graph = Packages(plan, plan_sources.project)
    for job in plan.jobs:
        source = plan_sources.of(job)
        sources.check(job, source.project)
        for machine in _machines(job):
            try:
                _pin_job(job, plan.part_of(job.cells[0]), source, graph, pins.on_machine(machine))
            except NoSolutionError:
                # A mirror of conda-forge may have packages for the machines of its users alone.
                if machine == pins.machine or pins.machine not in _machines(job):
                    raise


def _machines(job: Compile) -> set[Platform]:
    """The kinds of machine that can build a job: its own, and x86_64 with a cross compiler."""
    if toolchain_rules.on_plain_machine(job) in ("image", "system"):
        return {job.platform}
    return {job.platform, Platform.X86_64}


def _pin_job(job: Compile, part: Part, source: Snapshot, graph: Packages, pins: Pins) -> None:
    toolchains = Toolchains(pins, use_machine=False)
    toolchains.pin(job, source.project)
    tools.packages(pins, git=bool(source.git))
    tools.packages(pins, git=bool(source.git) or source.can_get_repository)
    with contextlib.suppress(NoSolutionError):  # A job can run without it.
        tools.strace(pins)
    tools.auditwheel(pins)
    pythons.pin(job.python_version, pins, job.platform)
    pythons.pin(job.python_version, pins)  # A cross build installs packages with this one.
    for cell in job.cells:
        requirements.for_build(job, graph.from_an_index(cell, source.project), pins)
    for cell in part.environments:
        requirements.for_torch(cell, pins)
    _pin_images(job, toolchains, pins)


def _pin_images(job: Compile, toolchains: Toolchains, pins: Pins) -> None:
    """Pin every image that the job may use, whichever engine this machine has."""
    runs_in = toolchains.runs_in(job)
    if runs_in == "machine":
        return
    if runs_in == "anywhere":
        images.clean_room_packages(gcc.glibc(job), job.platform, pins)

    name = job.options.image
    if name:
        pins.image(name, lambda: _digest(job))
    else:
        images.manylinux_pin(images.stock_glibc(job, runs_in), job.platform, pins)


def _digest(job: Compile) -> str:
    """The digest of the job's image: the one in its name, or else the one that an engine finds."""
    name = job.options.image
    if "@" in name:
        return name.partition("@")[2]
    engine = "auto" if job.run.engine == "local" else job.run.engine
    return images.digest_of(containers.connect(engine), name)
