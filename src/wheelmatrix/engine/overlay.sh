#!/bin/sh
# overlay.sh LAYERS PATH... -- COMMAND...
#
# Runs a command whose changes to these paths go into the folder LAYERS, and are seen by nobody else.
# It must be started in a mount namespace of its own.
set -e
layers=$1
shift

# The machine's own namespace maps every user. In any other, an overlay needs a user's extended attributes.
in_user_namespace=,userxattr
if grep -q ' 4294967295$' /proc/self/uid_map; then
    in_user_namespace=
fi

number=0
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then
        number=$((number + 1))
        layer=$layers/$number
        mkdir -p "$layer/changes" "$layer/scratch"
        # The folder is named as `.`, since a mount option could not hold a comma or colon of its path.
        options=lowerdir=.,upperdir=$layer/changes,workdir=$layer/scratch$in_user_namespace
        (cd "$1" && mount -t overlay overlay -o "$options" "$1")
    else
        mount --bind -o ro "$1" "$1"
    fi
    shift
done
shift
exec "$@"
