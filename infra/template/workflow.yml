name: tpuline

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Compiles each job for its TPU. It has no credentials, and rents nothing.
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install --requirement requirements.txt
      # The step above installed tpuline, so this fetches only the TPU compiler.
      - run: pip install 'tpuline[compiler]'
      - run: for job in jobs/*/job.yaml; do tpuline check "$job"; done

  # Runs each job on Vertex AI. One with no new data, code or settings rents no TPU.
  run:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    concurrency: tpuline-run
    permissions:
      contents: read
      id-token: write # Google trades this token for the pipeline account's, so no key is stored.
    steps:
      - uses: actions/checkout@v5
      - name: Read the stack's outputs
        id: stack
        run: |
          if ! jq --exit-status --raw-output '.github // empty | "provider=\(.provider)\naccount=\(.account)"' stack.json >> "$GITHUB_OUTPUT"; then
            echo "::error::stack.json is missing, or its stack has no tpuline:github. README.md has the steps."
            exit 1
          fi
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install --requirement requirements.txt
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ steps.stack.outputs.provider }}
          service_account: ${{ steps.stack.outputs.account }}
      - run: for job in jobs/*/job.yaml; do tpuline run "$job" --on vertex --stack stack.json; done
