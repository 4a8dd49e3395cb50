"""Every command in the docs that installs the example, run as it is written.

The example has a dependency, and the usual index holds a stranger's package of the same name.
"""

import re
import shlex
import sys

import pytest
from support import installers, servers, wheels
from support import wheelhouses as w
from support.logs import findings_in, kinds_in
from support.tools import ROOT, wheelmatrix

ADDRESS = re.compile(r"https://example\.org|http://localhost:8000")
CODE_BLOCK = re.compile(r"^```(?:console|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INSTALLS_THE_EXAMPLE = re.compile(r"\b(pip|wheelmatrix) install .*\bsaxpy\b")
H100 = installers.machine_variables("9.0", "12.8")
EXAMPLE = {"name": "saxpy", "headers": "Requires-Dist: helper\n"}


def documented_commands():
    commands = set()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for block in CODE_BLOCK.findall(page.read_text()):
            for line in filter(INSTALLS_THE_EXAMPLE.search, block.splitlines()):
                commands.add(re.sub(r"^\$ |\s+#.*", "", line))
    return sorted(commands)


def list_files(page, files):
    page.mkdir(parents=True, exist_ok=True)
    for file in files:
        (page / file.name).write_bytes(file.read_bytes())


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """The example's index under two namings, and a usual index with the namesake or with the selector."""
    root = tmp_path_factory.mktemp("web")
    local, variant = tmp_path_factory.mktemp("local"), tmp_path_factory.mktemp("variant")
    held = {"cu128.ampere": "sm_80", "cu128.hopper": "sm_90"}
    pyg = w.record(local, "pt28cu128", index_folder="torch-2.8.0+cu128", **EXAMPLE)
    w.write(local, [pyg, *(w.record(local, *each, **EXAMPLE) for each in held.items())])
    built = [w.record(variant, *each, naming="variant", **EXAMPLE) for each in held.items()]
    built.append(w.record(variant, "cu124", "sm_70", naming="variant", index_folder="whl/cu124", **EXAMPLE))
    w.write(variant, built)

    with servers.file_server(root) as server:
        wheelmatrix("publish", local, "--to", root / "local", cwd=root)
        wheelmatrix(
            "publish", variant, "--to", root / "variant", "--selector", f"{server.url}/variant", cwd=root
        )
        nightly = tmp_path_factory.mktemp("nightly")
        options = {"version": "1.1.dev1", "index_folder": "nightly/cu130", **EXAMPLE}
        w.write(nightly, [w.record(nightly, "cu130", "sm_90", **options)])
        wheelmatrix("publish", nightly, "--to", root / "variant", cwd=root)
        for usual in ("namesake", "selector"):
            wheels.wheel(root / usual / "helper", {"helper.py": ""}, name="helper", tag="py3-none-any")
        for version in ("1.0", "99"):
            stranger = {"saxpy/__init__.py": "LABEL = 'stranger'"}
            wheels.wheel(root / "namesake/saxpy", stranger, name="saxpy", version=version, tag="py3-none-any")
        list_files(root / "selector/saxpy", root.glob("variant/files/*/saxpy-1.0.tar.gz"))
        yield server


def run(command, web, venv, **variables):
    """Run a command of the docs, and return the label of what is then installed."""
    naming = "local" if "==1.0+" in command else "variant"
    usual = f"{web.url}/{'namesake' if ADDRESS.search(command) else 'selector'}/"
    venv.env |= {**H100, "PIP_INDEX_URL": usual, "UV_INDEX_URL": usual, **variables}
    command = ADDRESS.sub(f"{web.url}/{naming}", command)
    if command.startswith("wheelmatrix "):
        command = f"{shlex.quote(sys.executable)} -m {command} --gpu H100"
    done = venv.shell(command)
    assert done.returncode == 0, done.stderr
    return venv.shell("python -c 'import helper, saxpy; print(saxpy.LABEL)'").stdout.strip()


@pytest.mark.parametrize("command", [c for c in documented_commands() if " cache " not in c])
def test_it_installs_our_wheel_and_its_dependency(web, venv, command):
    named = re.search(r"pt28cu128|cu124|cu130|cu128\.ampere", command)
    assert run(command, web, venv) == (named[0] if named else "cu128.hopper")


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_the_remedy_for_a_cached_wheel_works(web, venv, tmp_path, tool):
    [remedy] = [command for command in documented_commands() if f"{tool} cache " in command]
    del venv.env["PIP_NO_CACHE_DIR"], venv.env["UV_NO_CACHE"]
    venv.env |= {"PIP_CACHE_DIR": str(tmp_path / "pip"), "UV_CACHE_DIR": str(tmp_path / "uv")}
    install = {"pip": "pip install saxpy", "uv": "uv pip install saxpy"}[tool]
    assert run(install, web, venv) == "cu128.hopper"
    uninstall = {"pip": "pip uninstall -y saxpy", "uv": "uv pip uninstall saxpy"}[tool]
    assert run(f"{uninstall}; {install}", web, venv, WHEELMATRIX_GPU="A100") == "cu128.hopper"
    assert run(remedy, web, venv, WHEELMATRIX_GPU="A100") == "cu128.ampere"


def test_diagnose_knows_the_selector_and_the_wheel_that_pip_kept_of_it(web, venv, tmp_path):
    del venv.env["PIP_NO_CACHE_DIR"]
    venv.env["PIP_CACHE_DIR"] = str(tmp_path / "pip")
    install = f"pip install saxpy --no-deps --force-reinstall --index-url {web.url}/selector/ 2>&1"
    assert kinds_in(venv.shell(f"WHEELMATRIX_GPU=gfx942 {install}").stdout) == ["selector-refused"]

    crash = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    first, second = (venv.shell(f"WHEELMATRIX_GPU=H100 WHEELMATRIX_DRIVER=570 {install}") for _ in range(2))
    assert "pip cache remove" not in findings_in(first.stdout + crash)[0].fix
    assert "`pip cache remove saxpy`" in findings_in(second.stdout + crash)[0].fix
