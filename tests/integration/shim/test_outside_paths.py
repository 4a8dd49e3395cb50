"""Whatever a compile or link read or looked for outside the job is observed, however it was named."""

import subprocess

import pytest
from support import shims
from support.engines import need_rocm
from support.tools import need

from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.util import store

USES_HEADER = '#include "v.h"\nint value(void) { return VALUE; }\n'
USES_LIBRARY = "int value(void);\nint twice(void) { return 2 * value(); }\n"


@pytest.fixture
def out(tmp_path):
    """A folder outside the job, with a header and a static library."""
    folder = tmp_path / "out side"
    folder.mkdir()
    (folder / "v.h").write_text("#define VALUE 1\n")
    (folder / "k.c").write_text(USES_HEADER)
    subprocess.run([need("gcc"), "-fPIC", "-c", "k.c"], cwd=folder, check=True)
    subprocess.run([need("ar"), "rc", "libk.a", "k.o"], cwd=folder, check=True)
    return folder


def paths_of(job, script, out, code=0):
    """What each line of a script depended on."""
    for line in script.strip().splitlines():
        yield line, job.observe(f"OUT='{out}'; {line}", code)["paths"]


def test_a_library_counts_however_it_is_named(tmp_path, out):
    files = {"a.c": USES_LIBRARY, out / "libscript.so": f'INPUT("{out}/libk.a")'}
    job = shims.Job(tmp_path, files=files | {"options": f"'-L{out}' -lk"})
    job.run(f"cc -fPIC -c a.c; ln -s '{out}' link; ln -s '{out}/libk.a' libalias.a")
    script = """
        cc -shared a.o -L"$OUT" -lk
        cc -shared a.o -L "$OUT" -l k
        cc -shared a.o -Wl,-L,"$OUT",-l:libk.a
        cc -shared a.o -Xlinker --library-path="$OUT" -Xlinker --library=k
        LIBRARY_PATH="$OUT" cc -shared a.o -lk
        cc -shared -Wl,--whole-archive,"$OUT/libk.a",--no-whole-archive -o a.so
        cc -shared a.o -Wl,@options
        cc -shared a.o -Llink -lk
        cc -shared a.o -L. -lalias
        cc -shared a.o -L"$OUT" -lscript
        cc -shared a.o -L"$OUT" -lscript -fuse-ld=gold
        cc -shared a.o -L"$OUT" -lscript -Wl,--dependency-file=own.d && grep -q libk.a own.d
    """
    for line, paths in paths_of(job, script, out):
        assert f"{out}/libk.a" in paths, line


def test_a_library_that_would_hide_another_counts(tmp_path, out):
    job = shims.Job(tmp_path, files={"a.c": USES_LIBRARY})
    paths = job.observe(f"cc -shared -fPIC a.c -L{tmp_path}/first -L'{out}' -lk")["paths"]
    assert {f"{tmp_path}/first/libk.a", f"{out}/libk.so"} <= paths.keys()
    paths = job.observe(f"LIBRARY_PATH={tmp_path}/later cc -shared -fPIC a.c -lmissing", code=1)["paths"]
    assert paths[f"{tmp_path}/later"] == ["stat", False]


def test_the_other_inputs_of_a_link_count(tmp_path, out):
    files = {"a.c": USES_LIBRARY, out / "exports": "{ global: *; };", out / "options": "-O2"}
    job = shims.Job(tmp_path, files=files)
    subprocess.run(["ar", "rcT", "libthin.a", "k.o"], cwd=out, check=True)
    link = f"cc -shared -fPIC a.c '{out}/libthin.a' -Wl,--version-script='{out}/exports' '@{out}/options'"
    assert {f"{out}/k.o", f"{out}/exports", f"{out}/options"} <= job.observe(link)["paths"].keys()


def test_a_header_counts_however_it_is_compiled(tmp_path, out):
    files = {"a.c": USES_HEADER, "b.c": "int b;", "p.h": '#include "v.h"', "s.S": '#include "v.h"\n'}
    files |= {
        "CMakeScratch/t.c": USES_HEADER,
        "blob.c": 'asm(".incbin \\"v.h\\"");',
        "other.txt": USES_HEADER,
    }
    job = shims.Job(tmp_path, files=files)
    script = """
        cc -I"$OUT" -c a.c -o a.o
        cc -I"$OUT" -c a.c -o a.o
        cc -isystem "$OUT" -MMD -c a.c -o a.o
        CPATH="$OUT" cc -c a.c -o a.o
        cc -include "$OUT/v.h" -c b.c -o b.o
        cc -I"$OUT" -Wp,-MD,a.d -c a.c -o a.o
        cc -I"$OUT" -c a.c b.c
        cc -I"$OUT" -shared -fPIC a.c b.c -o a.so
        cc -I"$OUT" -x c-header p.h -o p.h.gch
        cc -I"$OUT" -x c -c other.txt -o a.o
        cc -I"$OUT" -c s.S -o s.o
        cc -I"$OUT" -c blob.c -o blob.o
        cc -I"$OUT" -E a.c
        cc -I"$OUT" -c CMakeScratch/t.c -o t.o
    """
    for line, paths in paths_of(job, script, out):
        assert f"{out}/v.h" in paths, line


@pytest.mark.parametrize("compiles", [1, 2], ids=["compiled", "from the cache"])
def test_a_header_that_was_looked_for_in_vain_counts(tmp_path, out, compiles):
    optional = "#if __has_include(<extra/optional>)\n#endif\n"
    job = shims.Job(tmp_path, files={"a.c": optional + USES_HEADER, "probe.c": "#include <missing.h>\n"})
    for _ in range(compiles):
        paths = job.observe(f"cc -I{tmp_path}/none -I{tmp_path} -I'{out}' -c a.c -o a.o")["paths"]
    assert job.records[-1].cache == ("miss", "hit")[compiles - 1]
    assert {f"{tmp_path}/none", f"{tmp_path}/v.h", f"{out}/extra"} <= paths.keys()
    assert [path for path, (use, _) in paths.items() if use == "list" and str(tmp_path) in path] == []
    assert f"{out}/missing.h" in job.observe(f"cc -I'{out}' -c probe.c -o probe.o", code=1)["paths"]


@pytest.fixture
def served(tmp_path):
    """A job whose compiles go to the server. Its commands wait until that listens."""
    job = shims.Job(tmp_path, **shims.cuda())
    wait = f"until test -e {job.home}/records/server; do sleep 0.05; done; "
    return job, lambda script, code=0: job.observe(wait + script, code)["paths"]


@pytest.mark.parametrize(
    ("source", "flags", "code"),
    [
        ('#include "OUT/v.h"', "", 0),
        ('#include "v.h"', "-I'../../out side'", 0),
        ('#include "link/v.h"', "", 0),
        ('#include "alias.h"', "", 0),
        ('#include "OUT/v.h"\n#error', "", 1),
        ('asm(".incbin \\"OUT/v.h\\"");', "", 0),
    ],
)
def test_a_header_counts_although_the_server_compiles(served, out, source, flags, code):
    job, observe = served
    job.write({"a.c": source.replace("OUT", str(out))})
    job.run(f"ln -s '{out}' link; ln -s '{out}/v.h' alias.h")
    for _ in ("miss", "hit"):
        assert observe(f"cc {flags} -c a.c -o a.o", code)[f"{out}/v.h"] == ["read", True]


def test_what_the_assembler_reads_is_noticed_although_the_server_compiles_first(served):
    job, observe = served
    for text in ("first text", "other text"):
        job.write({"a.c": 'asm(".include \\"table\\"");', "table": f'.ascii "{text}"\n'})
        observe("cc -c a.c -o a.o")
        assert text.encode() in (job.project / "a.o").read_bytes()


def test_the_server_keeps_a_compile_out_of_the_trace_unless_its_limits_differ(served, out):
    job, observe = served
    job.write({"a.c": f'#if __has_include("{out}/later.h")\n#endif\n'})
    # The script says whether it is traced.
    spy = job.home / "spy"
    spy.write_text(
        f'#!/bin/sh\ngrep TracerPid /proc/$$/status > traced\nexec {job.config.compilers["cc"]} "$@"\n'
    )
    spy.chmod(0o755)
    shim_config.change(job.home, compilers=job.config.compilers | {"cc": str(spy)})
    for limit, is_traced in (("", False), ("ulimit -n 500; ", True)):
        assert observe(f"{limit}cc -DTRACED={is_traced} -c a.c -o a.o")[f"{out}/later.h"][1] is False
        assert ((job.project / "traced").read_text().split()[1] != "0") == is_traced


def test_nothing_of_the_job_or_of_a_shared_toolchain_counts(tmp_path):
    source = '#include <cstdio>\n#include "v.h"\nint value() { return VALUE; }\n'
    job = shims.Job(tmp_path, files={"a.cu": source, "v.h": "#define VALUE 1"}, **shims.cuda())
    paths = job.observe("nvcc -Xcompiler -fPIC -c a.cu -o a.o; c++ -shared a.o -o a.so")["paths"]
    assert [path for path in paths if path.startswith((f"{job.root}/", f"{store.cache_dir()}/"))] == []


@pytest.mark.parametrize("compiler", ["nvcc", "hipcc"])
def test_a_gpu_compilers_inputs_count_in_every_pass(tmp_path, out, compiler):
    source = """
        #if __CUDA_ARCH__ >= 900 || defined(__gfx90a__)
        #include "v.h"
        #endif
        extern "C" int value();
        int twice() { return 2 * value(); }
    """
    if compiler == "hipcc":
        need_rocm()
    settings = shims.cuda(archs=["sm_80", "sm_90"]) if compiler == "nvcc" else shims.hip(["gfx906", "gfx90a"])
    plain = out.rename(tmp_path / "out")  # hipcc splits a path at its spaces.
    job = shims.Job(tmp_path, files={"a.cu": source}, **settings)
    pic = "-Xcompiler -fPIC --threads 2" if compiler == "nvcc" else "-fPIC"
    assert f"{plain}/v.h" in job.observe(f"{compiler} {pic} -I{plain} -c a.cu -o a.o")["paths"]
    paths = job.observe(f"{compiler} {pic} -I{plain} -shared a.cu -L {plain} -lk -o a.so")["paths"]
    assert {f"{plain}/v.h", f"{plain}/libk.a", f"{plain}/libk.so"} <= paths.keys()
