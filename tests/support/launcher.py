"""Runs a pipeline spec through kfp.local, which takes any output, under the rules of a cluster's launcher.

The rules are those of backend/src/v2/component/launcher_v2.go in kubeflow/pipelines.
"""

import json
import sys
from pathlib import Path

from kfp.local import executor_output_utils

from tpuline.pipelines.local import run_spec

collect = executor_output_utils.get_outputs_for_task


def not_json(constant):
    sys.exit(f"failed to unmarshall ExecutorOutput: invalid value {constant}")


def launched(executor_input, component_spec):
    file = Path(executor_input.outputs.output_file)
    written = json.loads(file.read_text(), parse_constant=not_json) if file.exists() else {}
    # The launcher uploads each output to its URI, and only below the run's root. A later step downloads all there.
    root = str(file.parents[1])
    for name, listed in written.get("artifacts", {}).items():
        for artifact in listed["artifacts"]:
            if not artifact["uri"].startswith(root):
                sys.exit(f"failed to upload output artifact {name}: {artifact['uri']} does not have prefix {root}")
    return collect(executor_input=executor_input, component_spec=component_spec)


if __name__ == "__main__":
    executor_output_utils.get_outputs_for_task = launched
    run_spec(*json.load(sys.stdin))
