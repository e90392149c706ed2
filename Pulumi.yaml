name: tpuline
description: A bucket, accounts, a network, TPU nodes and schedules for tpuline's jobs
runtime:
  name: python
  options:
    virtualenv: .venv
main: infra/
options:
  # A run may delete a declared node. Only a refresh tells Pulumi to bring it back.
  refresh: always
