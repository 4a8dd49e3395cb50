"""After any sequence of edits, a build with real compilers gives the bytes of one from empty caches."""

import os
import random
import subprocess

import pytest
from support.projects import CPU, HOST, Project, empty_cache
from support.tools import need

SOURCE = """
#include "inside.h"
#include <outside.h>
#include "generated.h"
#if __has_include("maybe")
#include "maybe"
#else
#define OPTIONAL 0
#endif
#include "by_others.h"
#include "by_make.h"
asm(".data\\n.include \\"table.inc\\"\\n.text");
extern "C" __attribute__((visibility("hidden"))) int assembled;
extern "C" int from_library(), from_archive();
""" + HOST.replace(
    "42",
    "INSIDE + OUTSIDE + GENERATED + OPTIONAL + PASSED + from_library()"
    " + OPENED + LISTED + FROM_PATH + BY_MAKE + assembled + from_archive()",
)
# What a setup.py does before it compiles, with no compiler's help.
BY_OTHERS = """
import os, subprocess
subprocess.check_call(["make", "--silent"])
subprocess.check_call(["ar", "rcsD", "libarchived.a", "{folder}/archived.o"])
with open("by_others.h", "w") as header:
    print("#define OPENED", open("{folder}/opened.txt").read(), file=header)
    print("#define LISTED", max(map(int, os.listdir("{folder}/listed"))), file=header)
    print("#define FROM_PATH", subprocess.check_output(["generator"], text=True), file=header)
"""
MAKEFILE = 'by_make.h: table.txt\n\techo "#define BY_MAKE $$(cat $<)" > $@\n'
# More seeds make a longer hunt: WHEELMATRIX_TEST_SEEDS=20.
SEEDS = range(int(os.environ.get("WHEELMATRIX_TEST_SEEDS", "1")))


class EditedProject:
    """A project whose answer is the sum of one number from each kind of input."""

    def __init__(self, folder):
        self.folder = folder
        self.project = Project(
            folder, {"a.cpp": SOURCE, "Makefile": MAKEFILE, "by_make.h": "#error outdated"}
        )
        setup = (self.project.folder / "setup.py").read_text()
        self.project.write({"setup.py": BY_OTHERS.format(folder=folder) + setup})
        os.utime(self.project.folder / "by_make.h", (1, 1))
        self.numbers = {}
        self.env = {"PATH": f"{folder}/early:{folder}/late:{os.environ['PATH']}"}
        for name in ("early", "late", "listed"):
            (folder / name).mkdir()
        self.edits = [
            *(self.inside_header, self.outside_header, self.library, self.hook, self.variable),
            *(self.opened_file, self.listed_folder, self.generator, self.archived_object),
            *(self.table_for_make, self.assembler_file),
        ]
        for edit in self.edits:
            edit(1)
        self.edits += [self.hiding_header, self.optional_header, self.hiding_library, self.hiding_generator]

    def inside_header(self, number):
        self.project.write({"inside.h": f"#define INSIDE {number}\n"})
        self.numbers["inside"] = number

    def outside_header(self, number, folder="late"):
        (self.folder / "early/outside.h").unlink(missing_ok=True)
        (self.folder / folder / "outside.h").write_text(f"#define OUTSIDE {number}\n")
        self.numbers["outside"] = number

    def hiding_header(self, number):
        self.outside_header(number, folder="early")

    def optional_header(self, number):
        (self.folder / "late/maybe").write_text(f"#define OPTIONAL {number}\n")
        self.numbers["optional"] = number

    def library(self, number, folder="late"):
        (self.folder / "early/libk.a").unlink(missing_ok=True)
        self._compile("k.o", f"int from_library(void) {{ return {number}; }}")
        subprocess.run([need("ar"), "rcsD", self.folder / folder / "libk.a", self.folder / "k.o"], check=True)
        self.numbers["library"] = number

    def hiding_library(self, number):
        self.library(number, folder="early")

    def archived_object(self, number):
        self._compile("archived.o", f"int from_archive(void) {{ return {number}; }}")
        self.numbers["archived"] = number

    def opened_file(self, number):
        (self.folder / "opened.txt").write_text(str(number))
        self.numbers["opened"] = number

    def listed_folder(self, number):
        (self.folder / "listed" / str(number)).touch()
        self.numbers["listed"] = number

    def generator(self, number, folder="late"):
        (self.folder / "early/generator").unlink(missing_ok=True)
        program = self.folder / folder / "generator"
        program.write_text(f"#!/bin/sh\necho {number}\n")
        program.chmod(0o755)
        self.numbers["generator"] = number

    def hiding_generator(self, number):
        self.generator(number, folder="early")

    def table_for_make(self, number):
        self.project.write({"table.txt": str(number)})
        self.numbers["make"] = number

    def assembler_file(self, number):
        self.project.write({"table.inc": f"assembled: .long {number}\n"})
        self.numbers["assembled"] = number

    def _compile(self, name, source):
        argv = [need("gcc"), "-fPIC", "-c", "-xc", "-", "-o", self.folder / name]
        subprocess.run(argv, input=source, text=True, check=True)

    def variable(self, number):
        self.env["PASSED"] = str(number)
        self.numbers["passed"] = number

    def hook(self, number):
        early, late = self.folder / "early", self.folder / "late"
        env = {
            "CPPFLAGS": f"-I{early} -I{late} -DPASSED=$PASSED",
            "LDFLAGS": f"-L {early} -Wl,-L{late} -L. -Wl,--whole-archive,-lk,-larchived,--no-whole-archive",
        }
        self.project.matrix(CPU, env=env, before_build=f"echo '#define GENERATED {number}' > generated.h")
        self.numbers["generated"] = number


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_edits(tmp_path, seed):
    rng = random.Random(seed)
    edited = EditedProject(tmp_path)
    project = edited.project
    need("make")
    project.build(env=edited.env)
    for step, edit in enumerate(rng.sample(edited.edits, len(edited.edits)), 2):
        edit(step)
        project.build(env=edited.env)
        assert project.answer() == sum(edited.numbers.values()), edit.__name__
    assert "up to date" in project.build(env=edited.env).stderr
    incremental = project.wheels[0].read_bytes()

    project.output = tmp_path / "clean"
    project.build(env=edited.env | empty_cache(tmp_path / "cache"))
    assert " 0 from the cache" in project.log()
    assert project.wheels[0].read_bytes() == incremental
