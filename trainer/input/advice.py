"""When the devices count as starved, and what would help. The check says it before a run, and the run after."""

from tpuline.job.documents.manifest import Manifest

STARVED_SHARE = 0.2
"""Of the loop's time: to wait longer for data is worth a warning."""


def input_advice(manifest: Manifest, in_memory: bool) -> str:
    """What would help when reading sets the pace."""
    if manifest.image_shape and not in_memory:
        return (
            "Decoding images sets the pace. Lower data.size, or take a slice of several hosts with "
            "train.engine: jax, where each host decodes its own share."
        )
    return "The model is small for the data that it reads. A smaller tpu.type would be as fast, and cost less."
