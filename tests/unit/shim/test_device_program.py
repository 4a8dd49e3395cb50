"""What counts in a device program, on text in the form that nvcc writes."""

import pytest

from wheelmatrix.shim import annotations, device_program

PROGRAM = """typedef unsigned char _ZSt4byte;
struct Pair;
enum Mode {
_ZN4Mode4fastE = 1};
struct Inner { int x;};
# 7 "outside.h"
struct Pair {
struct Inner first;
_ZSt4byte second;};
typedef int (*Callback)(int);
typedef long (*const *_Z5Table)(struct Spare *);
typedef short _Z7Handler(struct Spare *, char);
typedef long (**_Z9UsedTable)(float);
typedef short _Z11UsedHandler(double);
struct Spare { int s;};
struct WithEnum { void *w; enum Mode m;};
struct Holder { char c; enum { first = 1,
held = 2} e;};
struct Late; struct InRow { int r;}; struct UsedInRow { struct { int u;} n;}; struct Spare;
struct Unused { int z;};
___device__(extern  __no_sc__) __attribute__((__pure__)) int external(int);
static  __device__  __var_used__ int counter = 3;
static  __device__  __var_used__ const char __T7[5] = "dead";
___device__(static  __no_sc__) __inline__ int dead(
struct Unused *u){
return __T7[u->z];
}
___device__(static  __no_sc__) __inline__ int live( Callback f){
 int __cuda_local_var_10_5_non_const_a;
 int __cuda_local_var_11_5_non_const_a;
printf("__T1 };");
return __cuda_local_var_10_5_non_const_a - f(external(_ZN4Mode4fastE));
}
__global__ __var_used__ void kernel(
struct Pair p, struct UsedInRow q, _Z9UsedTable t, _Z11UsedHandler *h){
live(held);
}
"""


def digest(before="", after=""):
    assert before in PROGRAM
    return device_program.digest(PROGRAM.replace(before, after).encode())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("int z;", "long z;"),
        ("int s;", "long s;"),
        ("void *w;", "void **w;"),
        ("int r;", "long r;"),
        ("struct Late;", "struct Late; struct Later;"),
        ('"dead"', '"gone"'),
        ("__T7[u->z]", "0"),
        ('# 7 "outside.h"', '# 70 "other.h"'),
        ("var_10_5", "var_99_1"),
        ("typedef unsigned char _ZSt4byte;", "typedef unsigned char uint8_t;\ntypedef uint8_t _ZSt4byte;"),
    ],
)
def test_what_no_kernel_reaches_does_not_count(before, after):
    assert digest(before, after) == digest()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("int x;", "long x;"),
        ("int u;", "long u;"),
        ("held = 2", "held = 3"),
        ("UsedTable)(float)", "UsedTable)(double)"),
        ("UsedHandler(double)", "UsedHandler(float)"),
        ("struct Late;", "struct Late; int in_the_row;"),
        ("} n;}; struct Spare;", "} n;}; void at_the_end() {}"),
        ("unsigned char", "char"),
        ("fastE = 1", "fastE = 2"),
        ("(*Callback)(int)", "(*Callback)(long)"),
        ("__pure__", "__const__"),
        ("counter = 3", "counter = 4"),
        ("return __cuda_local_var_10", "return __cuda_local_var_11"),
        ('"__T1 };"', '"__T2 };"'),
        ("struct Inner { int x;};", "#pragma pack(1)\nstruct Inner { int x;};\n#pragma pack()"),
        ("static  __no_sc__) __inline__ int dead", " __no_sc__) int dead"),
        ("__inline__ int dead", "__attribute__((__used__)) int dead"),
        ("struct Unused { int z;};", "struct Unused { int z;}; int on_the_same_line;"),
        ("struct Unused { int z;};", "struct Unused { int z;};\nsomething new;"),
        ("struct Unused { int z;};", "struct Unused { int z;};\n#pragma something new"),
    ],
)
def test_all_else_counts(before, after):
    assert digest(before, after) not in (digest(), None)


@pytest.mark.parametrize("name", ["size_t", "uintptr_t", "__uintmax_t", "uint_fast64_t"])
def test_an_integer_type_counts_by_what_it_stands_for(name):
    def with_cast(meaning, spelling):
        return digest("live(held);\n}", f"live(({spelling})held);\n}}\ntypedef {meaning} {name};")

    assert with_cast("unsigned long", name) == with_cast("unsigned long", "unsigned long")
    assert with_cast("unsigned", name) != with_cast("unsigned long", name)


def test_members_that_are_named_like_types_stay_apart():
    def reading(member):
        return digest("live(held);\n}", f"live(q.{member});\n}}\ntypedef int x_t;\ntypedef int h_t;")

    assert reading("x_t") != reading("h_t")


@pytest.mark.parametrize("text", ["", PROGRAM[:-3], "};\n" + PROGRAM])
def test_a_program_that_is_cut_short_has_no_digest(text):
    assert device_program.digest(text.encode()) is None


@pytest.mark.parametrize(
    ("addition", "counts"),
    [
        ('[[nodiscard]] __attribute__((deprecated("a) b"), unused)) int f();', False),
        ("extern int f(int *) __attribute__ ((__nothrow__ , __leaf__)) __attribute__((nonnull(1)));", False),
        ("#pragma GCC diagnostic push", False),
        ("__attribute__((device)) int f(int *) __attribute__((nonnull(1)));", True),
        ('void k(const __attribute__((\n# 3 "a.h" 3\ngrid_constant)) int x);', True),
        ("void __attribute__((aligned(8), maxnreg(32))) k();", True),
        ("[[vendor::unheard_of]] int f();", True),
        ("#pragma nv_abi preserve_n_data(8)", True),
    ],
)
def test_an_annotation_counts_unless_it_is_known_not_to(addition, counts):
    assert (annotations.digest(f"int a;\n{addition}\n".encode()) != annotations.digest(b"int a;")) == counts
