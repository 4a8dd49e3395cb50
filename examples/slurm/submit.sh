#!/usr/bin/env bash
# Builds a matrix on Slurm: an array of shards, then their merge.
#
#   examples/slurm/submit.sh MATRIX SHARDS OUTPUT [options for sbatch]
#
# The nodes must see the same files and the same `wheelmatrix` as this shell. It waits for the merge, and ends
# with its exit code. Each job's output is in OUTPUT.shards/.
set -euo pipefail

if (($# < 3)); then
  echo "usage: $0 MATRIX SHARDS OUTPUT [options for sbatch]" >&2
  exit 2
fi
MATRIX=$(realpath "$1")
SHARDS=$2
OUTPUT=$(realpath -m "$3")
PARTS=$OUTPUT.shards
export MATRIX SHARDS OUTPUT PARTS
shift 3

wheelmatrix plan -f "$MATRIX"
mkdir -p "$PARTS"
echo "*" > "$PARTS/.gitignore" # Inside a checkout, the shards must not count as source.

array=$(sbatch --parsable --job-name wheelmatrix-build --array "1-$SHARDS" \
  --chdir "$PARTS" --output build-%a.log "$@" <<'JOB'
#!/usr/bin/env bash
wheelmatrix build -f "$MATRIX" --shard auto -o "$SLURM_ARRAY_TASK_ID"
JOB
)

# afterany: the merge also runs when a shard fails, and names the cells that are missing.
trap 'cat "$PARTS/merge.log"' EXIT
sbatch --wait --job-name wheelmatrix-merge --dependency "afterany:${array%%;*}" \
  --chdir "$PARTS" --output merge.log "$@" <<'JOB'
#!/usr/bin/env bash
finished=()
for ((shard = 1; shard <= SHARDS; shard++)); do
  if [[ -f $shard/manifest.json ]]; then finished+=("$shard"); fi
done
wheelmatrix merge "${finished[@]}" -o "$OUTPUT"
JOB
