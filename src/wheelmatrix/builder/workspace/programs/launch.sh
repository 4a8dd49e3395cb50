#!/bin/sh
# launch.sh COMMAND...
#
# Every engine starts a job through this script. If the job is to be observed, COMMAND and all that it
# starts run under strace, whose output goes to read_trace.py.
set -e
home=${0%/programs/*}
observer=$home/observer

# In a container the project is copied, since git wants files that its own user owns. cibuildwheel does that
# itself, unless the project lies deep in its checkout.
if [ -d "$home/checkout" ]; then
    cp -R --preserve=mode,timestamps "$home/checkout" /checkout
    cp -P "$home/project" /project
elif [ -d "$home/source" ]; then
    cp -R --preserve=mode,timestamps "$home/source" /project
fi

if [ ! -e "$observer/calls" ]; then
    exec "$@"
fi

# With --seccomp-bpf, a process stops for the listed calls alone.
strace="$home/strace/bin/strace --follow-forks --seccomp-bpf --trace=$(cat "$observer/calls")"
if ! $strace --output=/dev/null /bin/sh -c :; then
    : >"$observer/stop"
    exit 1
fi

# It starts here so as to stay outside the trace.
"$home/shim/compile-server" </dev/null >/dev/null 2>&1 &

# With --daemonize, the job ends when COMMAND does, even if a hook has left a server running. So the job
# itself marks the end of the trace, by looking for a file, and waits for the report.
# io_uring could open files unseen. Programs do without it, as they must in most containers.
# A program's arguments and variables are shown, since they tell for which CPU a compiler works.
# shellcheck disable=SC2016,SC2086
exec $strace --daemonize --quiet=attach,personality --signal=none --decode-fds=path \
    --string-limit=512 --abbrev=!execve --verbose=connect,sendto,clone3,openat2,execve \
    --inject=io_uring_setup:error=ENOSYS \
    --output="|exec $home/tools/bin/python -IS $home/programs/read_trace.py $observer" \
    /bin/sh -c '
        server=$1
        shift
        "$@"
        code=$?
        kill "$server" 2>/dev/null
        test -e "$0/end"
        polls=0
        while [ ! -e "$0/report.json" ] && [ $((polls += 1)) -le 2000 ]; do sleep 0.01; done
        exit $code
    ' "$observer" "$!" "$@"
