"""What must come of the run that was killed under the release, once it is resumed."""

import json
from pathlib import Path

import numpy as np


def assert_ends_as_the_undisturbed_run(result, home):
    import keras

    assert (result["status"], result["resumed_from"], result["steps"]) == ("succeeded", [20], 60)
    assert ([node["outcome"] for node in result["nodes"]], result["nodes_left"]) == (["abandoned", "finished"], 0)
    first = json.loads((home / "models/own/registry.json").read_text())["versions"][0]
    assert first["run"] != result["run"]
    resumed, undisturbed = (
        keras.models.load_model(Path(folder, "model.keras")).get_weights()
        for folder in (result["model"]["path"], first["path"])
    )
    for ours, theirs in zip(resumed, undisturbed, strict=True):
        # One step moves a weight by up to 0.02.
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
