#!/bin/bash
# Runs as root on each host of a TPU VM, at every boot. startup.py sets bucket_url, node, bundle_key and node_folder.
# It uses no apt: at first boot, automatic updates hold apt's lock.
set -euo pipefail

export HOME=${HOME:-/root} UV_SYSTEM_CERTS=1
root=${TPULINE_ROOT:-/opt/tpuline}
metadata_url=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance
storage_url=${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com}
IFS=/ read -r bucket prefix <<<"${bucket_url#gs://}"
worker=0

fetch() { curl --silent --show-error --fail --retry 5 --retry-connrefused --max-time 300 "$@"; }
metadata() { fetch --header 'Metadata-Flavor: Google' "$metadata_url/$1"; }
object() { python3 -c 'import sys, urllib.parse as p; print(p.quote(sys.argv[1], ""))' "${prefix:+$prefix/}$1"; }

storage() {
  # The token goes by standard input, where a process listing does not show it.
  metadata service-accounts/default/token |
    python3 -c 'import json, sys; print("Authorization: Bearer", json.load(sys.stdin)["access_token"])' |
    fetch --header @- "$@"
}

report() {
  storage --data-binary "@$root/startup.$1" --header 'Content-Type: text/plain' --output /dev/null \
    "$storage_url/upload/storage/v1/b/$bucket/o?uploadType=media&name=$(object "$node_folder/startup-$worker.$1")"
}

persist() {
  for pause in 1 4; do
    "$@" && return
    echo "Trying again in $pause s."
    sleep "$pause"
  done
  "$@"
}

finish() {
  local status=$?
  set +e
  echo "The startup script ended with status $status."
  echo "$status" >"$root/startup.status"
  tail -n 40 "$root/startup.log" >&3
  report log
  report status
  exit "$status"
}

mkdir -p "$root"
cd "$root"
exec 3>&1 >startup.log 2>&1
trap finish EXIT
trap 'kill "${agent:-}" 2>/dev/null && wait "$agent"; exit 143' TERM INT

worker=$(metadata attributes/agent-worker-number)
hosts=$(metadata attributes/worker-network-endpoints | tr , '\n' | cut -d: -f3 | paste -sd,)

echo "Setting up host $worker of $node."
if ! report log; then
  echo "$(metadata service-accounts/default/email) could not write to $bucket_url."
  echo "It needs storage.objects.create: grant it roles/storage.objectUser on the bucket."
  exit 1
fi
# An earlier boot's status would read as this one's.
storage --request DELETE "$storage_url/storage/v1/b/$bucket/o/$(object "$node_folder/startup-$worker.status")" \
  &>/dev/null || true

storage --output code.zip "$storage_url/download/storage/v1/b/$bucket/o/$(object "$bundle_key")?alt=media"
rm -rf code
python3 -m zipfile --extract code.zip code
pins=code/tpuline/requirements/tpu-vm.txt

uv=installer/bin/uv
[ -x "$uv" ] || persist python3 -m pip install --quiet --upgrade --target installer "$(grep '^uv==' "$pins")"
# The images' own Python is too old for Keras, so uv fetches one.
persist "$uv" venv --quiet --allow-existing --python 3.11 venv
persist "$uv" pip sync --python venv "$pins"

echo "Starting the agent."
report log
PYTHONPATH=$root/code venv/bin/python -P -m tpuline.trainer.agent \
  --bucket "$bucket_url" --node "$node" --work "$root/agent" --worker "$worker" --hosts "$hosts" 3>&- &
agent=$!
wait "$agent"
