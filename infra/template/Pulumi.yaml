name: "$name"
description: TPU jobs, with their bucket, accounts and schedules
# With no virtualenv named here, Pulumi uses the one that is active.
runtime: python
options:
  # A run may delete a declared node. Only a refresh tells Pulumi to bring it back.
  refresh: always
config:
  tpuline:jobs:
    value:
      - jobs/temperature/job.yaml
