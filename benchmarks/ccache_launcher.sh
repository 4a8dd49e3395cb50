#!/bin/bash
# Stands for a compiler in the peer's builds: ccache_launcher.sh COMPILER ARGUMENTS...

# nvcc calls the host compiler through this script too. ccache has then set CCACHE_DISABLE.
if [[ -n $CCACHE_DISABLE || " $* " != *" -c "* ]]; then
    exec "$@"
fi
# Python's headers get one path for every Python. -MD allows the depend mode, which spares a miss its preprocessing.
exec ccache "${@/\/opt\/python\/*//python-include}" -MD
