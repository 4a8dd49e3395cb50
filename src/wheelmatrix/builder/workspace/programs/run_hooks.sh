#!/bin/sh
# run_hooks.sh SCRIPT...
# Runs each script in a shell of its own, and stops at the first line of any that fails.
for script; do
    if ! sh -e "$script"; then
        echo "wheelmatrix: ${script##*/} failed" >&2
        exit 1
    fi
done
