# Bash reads this before a script's command, so that no failure in it passes for success.
# Status 141 is SIGPIPE, with which `head` ends what writes to it. That is no failure.

tpuline_step() {
  # Bash takes the first part of `a && b` for a test, and reports no failure there.
  [[ -z ${tpuline_tests_nothing:-} || $1 == 0 || $1 == 141 ]] || exit "$1"
  [[ $tpuline_newest == "${!:-}" ]] || tpuline_newest=$! tpuline_jobs+=" $!"
}

wait() {
  # Given no job, bash's own reports no failure. A job that was told to stop has not failed.
  local job status failure=0
  if [[ $# != 0 ]]; then
    tpuline_jobs=$(for job in $tpuline_jobs; do [[ " $* " == *" $job "* ]] || printf ' %s' "$job"; done)
    builtin wait "$@" || return
    return
  fi
  for job in $tpuline_jobs; do
    builtin wait "$job" 2>/dev/null && status=0 || status=$?
    case $status in 0 | 127 | 130 | 141 | 143) ;; *) failure=$status ;; esac
  done
  builtin wait
  tpuline_jobs=
  return $failure
}

BASH_ARGV0=bash tpuline_jobs= tpuline_newest=
set -E -o pipefail
# Asked to stop, the shell waits for the running program, passes its status on, and starts no other.
trap 'exit $?' TERM
trap 'tpuline_status=$?; [[ $tpuline_status == 141 || -n ${tpuline_lenient:-} ]] || exit $tpuline_status' ERR
trap '[[ $? != 141 || $- == *e* ]] || exit 0' EXIT
# The last argument leaves $_ as it was.
trap 'tpuline_step $? "$_"' DEBUG
