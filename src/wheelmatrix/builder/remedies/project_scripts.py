"""The lines that make a project's own scripts compile GPU code on a machine that has no GPU."""

import re

from wheelmatrix.advice import survey
from wheelmatrix.planning.model import Compile
from wheelmatrix.source.snapshot import Snapshot

# run_hooks.sh prints this.
_FAILED_HOOK_OF_PROJECT = re.compile(r"^wheelmatrix: (before-\w+)-of-project\.sh failed", re.MULTILINE)


def read(source: Snapshot) -> survey.Survey:
    return survey.survey(source.project.folder, source.files_from)


def unset_switches(job: Compile, project: survey.Survey) -> list[str]:
    """The lines of a matrix that would turn the project's GPU code on, but for those that it has."""
    lines = []
    for name, value in project.env.items():
        if name not in job.options.env:
            lines.append(f"`env: {{{name}: {value}}}`")
    for name, value in project.cmake_switches(job.toolkit.kind).items():
        if name not in job.options.cmake:
            lines.append(f"`cmake: {{{name}: {value}}}`")
    return lines or move_toolkit(job, project)


def move_toolkit(job: Compile, project: survey.Survey) -> list[str]:
    """The line for scripts that name /usr/local/cuda. Empty if none does, or the matrix has it."""
    is_moved = any("/usr/local/cuda" in hook for hook in job.options.before_build)
    if job.toolkit.kind != "cuda" or not project.scripts_naming_toolkit or is_moved:
        return []
    return [_before_build(survey.move_toolkit(project.scripts_naming_toolkit), job)]


def failed_hook(output: str) -> str:
    """What to do if a hook of the project's cibuildwheel settings failed; else empty."""
    failed = _FAILED_HOOK_OF_PROJECT.search(output)
    if not failed:
        return ""
    variable = "CIBW_" + failed[1].upper().replace("-", "_")
    return (
        f"This is in the `{failed[1]}` of the project's cibuildwheel settings. If it only installs what the "
        f'job has already, such as compilers, CUDA or torch, turn it off with `env: {{{variable}: ""}}`.'
    )


def _before_build(hook: str, job: Compile) -> str:
    joins = " (in the list that is there)" if job.options.before_build else ""
    return f"`before-build: {hook}`{joins}"
