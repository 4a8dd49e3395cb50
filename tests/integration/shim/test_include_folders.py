"""A setup.py's relative include folders, where torch runs the compiler in ninja's folder."""

import pytest
from support import shims

NINJA = "build/temp.linux-x86_64-cpython-312"
FILES = {
    "python/setup.py": "",
    "python/csrc/value.h": "#define VALUE 1\n",
    "common/value.h": "#define VALUE 2\n",
    "python/main.c": "#include <value.h>\nint main(void) { return VALUE; }\n",
    f"python/{NINJA}/build.ninja": "",
    # setuptools makes this folder for the objects of csrc/.
    f"python/{NINJA}/csrc/other.o": "",
}


@pytest.mark.parametrize(
    ("flags", "value"), [("-Icsrc", 1), ("-I csrc", 1), ("-I../common -Icsrc", 2), ("-I../../csrc", 1)]
)
def test_they_are_found_as_without_ninja(tmp_path, flags, value):
    job = shims.Job(tmp_path, files=FILES)
    assert int(job.run(f"cd python/{NINJA}; cc {flags} ../../main.c; ./a.out || echo $?")) == value


@pytest.mark.parametrize("missing", ["python/setup.py", f"python/{NINJA}/build.ninja"])
def test_another_build_keeps_its_folders(tmp_path, missing):
    job = shims.Job(tmp_path, files={name: text for name, text in FILES.items() if name != missing})
    job.run(f"cd python/{NINJA}; cc -Icsrc ../../main.c", code=1)
