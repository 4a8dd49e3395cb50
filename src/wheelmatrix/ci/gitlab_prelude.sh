# shellcheck shell=sh
# What every job of a generated GitLab pipeline runs first, in the shell that then runs its script.

pip install "${WHEELMATRIX_PACKAGE:?set it to where pip finds wheelmatrix}"

wheelmatrix() {
  # GitLab saves nothing of a job that it has to stop. So the command stops at 90% of the limit, with code 124.
  status=0
  timeout --kill-after=60 "$((${CI_JOB_TIMEOUT:-3600} * 9 / 10))" wheelmatrix "$@" || status=$?

  # GitLab's own message for an artifact that is too large is "413", and names no setting.
  megabytes=$(du -sm "$WHEELMATRIX_ARTIFACT" 2> /dev/null | cut -f 1) || true
  if [ "${megabytes:-0}" -gt 100 ]; then
    echo "warning: $WHEELMATRIX_ARTIFACT holds $megabytes MB, and GitLab's default limit is 100 MB."
    echo "  fix: if the upload fails, have 'Maximum artifacts size' raised in the CI/CD settings"
  fi
  # Before 19.1 the runner turns a failed command's code into 1, and keeps only that of `exit`.
  [ "$status" -eq 0 ] || exit "$status"
}
