# Bash reads this before a script's command, so that no failure in it passes for success.
# Status 141 is SIGPIPE, with which `head` ends what writes to it. That is no failure.

tpuline_failed() {
  local status
  [[ -z $tpuline_lenient ]] || return 0
  for status; do
    [[ $status == 0 || $status == 141 ]] || exit "$status"
  done
}

tpuline_step() {
  # Bash takes the first part of `a && b` for a test, and reports no failure there.
  local before=$tpuline_line
  tpuline_line=$2
  [[ $tpuline_chains != *" $before "* || $1 == 0 || $1 == 141 ]] || exit "$1"
  [[ $tpuline_newest == "${!:-}" ]] || tpuline_newest=$! tpuline_jobs+=" $!"
}

wait() {
  # Bash's own reports only on the last job that it is given.
  local job status failure=0
  if [[ ${1:-} == -* ]]; then
    builtin wait "$@" || return
    return
  fi
  for job in ${@:-$tpuline_jobs}; do
    builtin wait "$job" 2>/dev/null && status=0 || status=$?
    # Of those that were not named, one that was told to stop has not failed.
    case $#:$status in *:0 | 0:127 | 0:130 | 0:141 | 0:143) ;; *) failure=$status ;; esac
  done
  [[ $# != 0 ]] || builtin wait
  tpuline_jobs=$(for job in $tpuline_jobs; do [[ $# == 0 || " $* " == *" $job "* ]] || printf ' %s' "$job"; done)
  return $failure
}

BASH_ARGV0=bash tpuline_jobs= tpuline_newest= tpuline_line=0
set -E -o pipefail
# Asked to stop, the shell waits for the running program, passes its status on, and starts no other.
trap 'exit $?' TERM
trap 'tpuline_failed $? "${PIPESTATUS[@]}"' ERR
trap '[[ $? != 141 || $- == *e* ]] || exit 0' EXIT
# The last argument leaves $_ as it was.
trap 'tpuline_step $? $LINENO "$_"' DEBUG
