"""The variables of a build: compilers and archs for every common build system, then the user's own."""

import shlex
from collections.abc import Collection, Mapping

from wheelmatrix.builder import slots
from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace import gpu_queries, search_paths, shim_config
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.config import templates
from wheelmatrix.planning.model import Compile
from wheelmatrix.shim.object_cache import THREADS_VARIABLE
from wheelmatrix.vendors import spellings

_EARLIEST_ZIP_TIME = "315532800"
_PARALLELISM = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "NPY_NUM_BUILD_JOBS", "CARGO_BUILD_JOBS")
_SPECIAL_IN_DOUBLE_QUOTES = str.maketrans({character: f"\\{character}" for character in '\\"$`'})


def assignments(layout: Layout, job: Compile, setup: Setup, jobs: int) -> list[str]:
    """The shell assignments that make a build's environment. Of two for one name, the later wins."""
    defaults = _defaults(layout, setup) | search_paths.variables(layout, job, setup)
    defaults |= go_levels(job)
    if job.options.debug_info == "split":
        defaults |= {"CARGO_PROFILE_RELEASE_DEBUG": "true", "CARGO_PROFILE_RELEASE_STRIP": "none"}
    for name, value in gpu_queries.variables(job).items():
        if name not in setup.variables:
            defaults[name] = value
    for_toolkit = job.vendor.build_variables(layout.toolkit(job.toolkit), f"{layout.home}/bin/c++", job.archs)
    # With `kernels: runtime` a job may have no archs, and to CMake an empty list of them is an error.
    for_device = {name: value for name, value in for_toolkit.items() if value}
    of_job = for_device | _parallelism(jobs)
    lines = [_prepend("PATH", [folder]) for folder in reversed(setup.toolchain.program_path(layout.home))]
    lines += _literal(defaults | of_job)

    # The project's own settings may read the job's archs and compilers, and cannot replace them.
    if setup.project.assignments:
        lines += setup.project.assignments
        lines += _literal(of_job)

    defined = {*defaults, *of_job, *setup.variables, "PATH", "PWD", "CMAKE_ARGS"}
    defined |= {assignment.partition("=")[0] for assignment in setup.project.assignments}
    lines += _of_matrix(layout, job, setup, defined)

    lines.append(f'CMAKE_ARGS="$CMAKE_ARGS {_escaped(_cmake_args(layout, job, setup))}"')
    for name, folders in search_paths.prefix_variables(layout, job).items():
        lines.append(_prepend(name, folders))
    return lines + _behind_the_shim(layout, job)


def expand(value: str, job: Compile, setup: Setup, layout: Layout) -> str:
    """A value of the matrix, with its placeholders filled in."""
    value = templates.expand(value, job.toolkit, job.archs, setup.placeholders)
    return search_paths.PREFIX_PLACEHOLDER.sub(layout.prefix, value)


def go_levels(job: Compile) -> dict[str, str]:
    """The job's CPU level for Go. These take precedence over what ``go env -w`` has stored."""
    return {"GOAMD64": job.cpu_level, "GOARM64": "v8.0"}


def _defaults(layout: Layout, setup: Setup) -> dict[str, str]:
    return {
        "TMPDIR": f"{layout.root}/tmp",
        "LANG": "C.UTF-8",
        # A manylinux image sets these, which win over LANG. ccache hashes the locale.
        "LC_ALL": "",
        "LANGUAGE": "",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": setup.variables.get("SOURCE_DATE_EPOCH", _EARLIEST_ZIP_TIME),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        # A hard link would let a patch of an installed file reach uv's cache, and so other jobs.
        "UV_LINK_MODE": "copy",
        "VIRTUAL_ENV": layout.python_home,
        **_host_compilers(layout),
        "RUSTC_WRAPPER": f"{layout.home}/{shim_config.RUSTC_WRAPPER}",
        # A cache of the project's own would stand before the shim, and not see the archs.
        "CCACHE_DISABLE": "1",
        "SCCACHE_RECACHE": "1",
        # CMake 4 refuses a project that asks for less, and many published ones do.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
    }


def _host_compilers(layout: Layout) -> dict[str, str]:
    return {"CC": f"{layout.home}/bin/cc", "CXX": f"{layout.home}/bin/c++"}


def _parallelism(jobs: int) -> dict[str, str]:
    found = dict.fromkeys(_PARALLELISM, str(jobs))
    found["MAKEFLAGS"] = f"-j{jobs}"
    # The shim sets nvcc's threads. Some projects would divide MAX_JOBS by their own number of them.
    found["NVCC_THREADS"] = "1"
    found[THREADS_VARIABLE] = str(slots.nvcc_threads(jobs))
    return found


def _of_matrix(layout: Layout, job: Compile, setup: Setup, defined: Collection[str]) -> list[str]:
    """The assignments for ``env:``. Each may refer to the ``defined`` variables, and to earlier ones."""
    defined = set(defined)
    lines = []
    for name, written in job.options.env.items():
        if name.startswith("CIBW_"):  # These have overridden the project's cibuildwheel settings already.
            continue
        value = _escaped_with_references(expand(written, job, setup, layout), defined)
        lines.append(f'{name}="{value}"')
        defined.add(name)
    return lines


def _behind_the_shim(layout: Layout, job: Compile) -> list[str]:
    """The last assignments. They put the shim first again, and tell it of a compiler that a user chose."""
    programs = [f"{layout.home}/bin", f"{layout.home}/{gpu_queries.PROGRAMS}"]
    if job.toolkit.is_for_gpu:
        # nvcc and hipcc are only here, since projects take the folder above them for the toolkit.
        programs.append(f"{layout.toolkit(job.toolkit)}/bin")
    programs.append(f"{layout.python_home}/bin")
    return [
        'WHEELMATRIX_CC="$CC"',
        'WHEELMATRIX_CXX="$CXX"',
        *_literal(_host_compilers(layout)),
        _prepend("PATH", programs),
    ]


def _cmake_args(layout: Layout, job: Compile, setup: Setup) -> str:
    defines = {}
    if job.archs:
        defines = dict.fromkeys(job.vendor.cmake_arch_variables, spellings.spell(job.archs, "cmake"))
    for name, written in job.options.cmake.items():
        defines[name] = expand(written, job, setup, layout).replace("{project}", layout.project)

    words = []
    for name, value in defines.items():
        word = f"-D{name}={value}"
        # Many readers of CMAKE_ARGS split it at spaces and know no quotes, so quotes are a last resort.
        needs_quotes = any(character in word for character in " \t'\"\\")
        words.append(shlex.quote(word) if needs_quotes else word)
    return " ".join(words)


def _literal(values: Mapping[str, str]) -> list[str]:
    return [f'{name}="{_escaped(value)}"' for name, value in values.items()]


def _prepend(name: str, folders: list[str]) -> str:
    return f'{name}="{":".join(folders)}:${name}"'


def _escaped(value: str) -> str:
    """Text that stays as it is between the shell's double quotes."""
    return value.translate(_SPECIAL_IN_DOUBLE_QUOTES)


def _escaped_with_references(value: str, defined: Collection[str]) -> str:
    """The same, except that the ``defined`` variables are expanded. So ``$ORIGIN`` stays what it is."""
    pieces = []
    position = 0
    for reference in templates.VARIABLE.finditer(value):
        name = reference[1] or reference[2]
        if name in defined:
            pieces.append(_escaped(value[position : reference.start()]))
            pieces.append(f"${{{name}}}")
            position = reference.end()
    pieces.append(_escaped(value[position:]))
    return "".join(pieces)
