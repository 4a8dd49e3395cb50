#!/bin/sh
# The steps that cibuildwheel takes, in its order.
#
#   steps.sh RECIPE build    runs the hooks, makes the wheel, repairs it and runs the project's tests
#   steps.sh RECIPE sdist    runs the hooks, and makes the project's sdist
#   steps.sh RECIPE shell    runs the hooks, whether they pass or not, and hands over to the user
#
# RECIPE is a file, written by steps.py, that sets the wm_* variables. Those that hold lists are
# quoted for the shell, and so are read with eval.
# shellcheck disable=SC2119,SC2120,SC2154

prepare() {
    umask 022
    cd "$wm_project" || exit
    export CIBUILDWHEEL=1 CIBUILDWHEEL_BUILD_IDENTIFIER="$wm_identifier"
    eval "$wm_exports"
    sh -c "$wm_before_all"
    sh -c "$wm_before_build"
}

build_wheel() {
    eval "set -- $wm_build_options"
    python -m build "$wm_package" --wheel --outdir="$wm_root/built" "$@"
}

build_sdist() {
    eval "set -- $wm_build_options"
    python -m build "$wm_package" --sdist --outdir="$wm_home/sdist" "$@"
}

repair_wheel() {
    mkdir -p "$wm_root/out"
    sh -c "$wm_repair" repair "$wm_root"/built/*.whl
}

test_wheel() {
    set -- "$wm_root"/out/*.whl
    wm_wheel=$1

    python -m venv "$wm_root/test-venv"
    export VIRTUAL_ENV="$wm_root/test-venv" PATH="$wm_root/test-venv/bin:$PATH"
    eval "$wm_test_exports"
    sh -c "$wm_before_test"
    eval "set -- $wm_test_requires"
    python -m pip install "$wm_wheel$wm_test_extras" "$@"

    # The tests run in a folder of their own, so that they cannot import the source by mistake.
    mkdir "$wm_root/test"
    eval "set -- $wm_test_sources"
    for wm_source; do
        cp -R --parents "$wm_source" "$wm_root/test"
    done
    cd "$wm_root/test" || exit
    sh -c "$wm_test_command" test "$wm_wheel"
}

open_shell() {
    export PS1='(wheelmatrix) \w \$ '
    if command -v bash >/dev/null; then
        exec bash --norc
    fi
    exec sh
}

# shellcheck source=/dev/null
. "$1"

if [ "$2" = shell ]; then
    prepare
    open_shell
fi

set -e
prepare
if [ "$2" = sdist ]; then
    build_sdist
    exit
fi
build_wheel
repair_wheel
if [ -n "$wm_test_command" ]; then
    test_wheel
fi
