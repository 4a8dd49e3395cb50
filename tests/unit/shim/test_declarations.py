"""What the shim takes a piece of C++ to declare."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelmatrix.shim import declarations


def read(text):
    found = declarations.read(declarations.without_literals(text))
    return [(each.kind, "::".join([*each.scope, each.name])) for each in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int f(int); void g();", [("function", "f"), ("function", "g")]),
        ("T f(ns::Unnamed); T g(void (*)(int));", [("function", "f"), ("function", "g")]),
        ("inline int f() { return \"};\"[0] + '}'; } int g(T *);", [("function", "f"), ("function", "g")]),
        ("inline C::C() : a{1}, b{2} {} int g();", [("function", "C::C"), ("function", "g")]),
        ("template <class T = X<1>> bool operator<(A<T>, B = {}) {}", [("function", "operator")]),
        ("namespace a::b { inline namespace v1 { using c::f; } }", [("function", "a::b::f")]),
        ('extern "C" { extern int (*hook)(void); }', [("name", "hook")]),
        ("extern const char table[8];", [("name", "table")]),
        ("typedef int (*callback)(int); using Size = int;", [("name", "callback"), ("name", "Size")]),
        ("struct Later; struct S final : B<int> { int f(); };", [("class", "S")]),
        ("enum E : int { a, b = 2 };", [("class", "E"), ("name", "a"), ("name", "b")]),
        ("template <> struct T<int> {};", [("specialisation", "T")]),
        ("template <> inline int f(int) { return 1; }", [("specialisation", "f")]),
        ("template <> constexpr bool v<int> = true;", [("specialisation", "v")]),
        ("template <C T> requires (A<T>) && B<T> class V : W<V<T>> {};", [("class", "V")]),
        ("template <class T> requires (A<T>) T f(T);", [("function", "f")]),
        ("extern template class T<char>;", [("specialisation", "T")]),
        ("namespace py = pybind11; using namespace a;", [("namespace", "py"), ("directive", "a")]),
        ("const int n = 1'000 << 2; constexpr X x{f()};", [("name", "n"), ("name", "x")]),
        (
            'extern "C" { struct M { int n; }; } static M m[] = {{sizeof(M)}};',
            [("class", "M"), ("name", "m")],
        ),
        ('static_assert(sizeof(int) == 4, "");', []),
    ],
)
def test_declarations_are_found_with_their_kind(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "int counter;",
        "int f() { return 1; }",
        "static X x;",
        "static X x(other);",
        'X x("name", 1);',
        "static X x = {1};",
        "static int n = f();",
        "static int n = other++;",
        "static const int *p = new int;",
        'extern "C" { struct M { M(); }; } static M m;',
        "struct S { inline static int n = f(); };",
        "[[gnu::constructor]] inline void f() {}",
        "__attribute__((unused, used)) static int n = 1;",
        'asm(".symver a,b@V");',
        "int unfinished",
    ],
)
def test_what_runs_or_is_emitted_is_an_effect(text):
    assert "effect" in dict(read(text))


PIECES = (
    '{ } ; ( ) < > [ ] = :: , * ~ "C" x template typedef extern namespace using struct operator static inline'
)


@given(st.lists(st.sampled_from(PIECES.split())))
def test_any_text_can_be_read(words):
    for declaration in declarations.read(" ".join(words)):
        assert set(declaration.scope) <= set(words)
