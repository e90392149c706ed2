"""Tries out, on this machine, what a run would otherwise first do on a rented node, or after it."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.client.session import _DeviceAttributes
from tensorflow.python.tpu.tpu_system_metadata import TPUSystemMetadata

from tpuline.components.export.saved_model import write_export
from tpuline.job.manifest import Manifest
from tpuline.job.verdict import Problem
from tpuline.trainer.spec import Spec

HOST = "/job:localhost/replica:0/task:0"


def described_strategy(cores: int) -> tf.distribute.TPUStrategy:
    """A real TPUStrategy with no TPU. Nothing can run under it, but variables are placed and steps traced as on one."""

    class Described(tf.distribute.cluster_resolver.TPUClusterResolver):
        def get_tpu_system_metadata(self) -> TPUSystemMetadata:
            devices = [_DeviceAttributes(f"{HOST}/device:TPU:{core}", "TPU", 0, 0) for core in range(cores)]
            return TPUSystemMetadata(
                cores, 1, cores, None, [*devices, _DeviceAttributes(f"{HOST}/device:CPU:0", "CPU", 0, 0)]
            )

    tf.config.set_soft_device_placement(True)
    strategy = tf.distribute.TPUStrategy(Described("local"))
    strategy._enable_packed_variable_in_eager_mode = False
    return strategy


def export_and_reload(model: keras.Model, manifest: Manifest) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_export(model, manifest, Path(folder))
        tf.saved_model.load(folder)


def first_loss_warnings(model: keras.Model, spec: Spec, rows: int) -> list[Problem]:
    """Only a warning, since the batch is made up: a verdict does not depend on the data's values."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 1 if spec.input_dtype == "float32" else spec.outputs, (rows, *spec.input_shape))
    y = random.uniform(0, spec.outputs, (rows, *spec.target_shape))
    try:
        logs = model.test_step((tf.cast(x, spec.input_dtype), tf.cast(y, spec.target_dtype)))
    except (ValueError, tf.errors.OpError):  # The model may refuse made-up values, or this number of rows.
        return []
    if all(np.isfinite(np.asarray(value, float)).all() for name, value in logs.items() if "loss" in name):
        return []
    return [
        Problem(
            where="the loss",
            why="It is NaN or infinite on a made-up batch, before any training. A run stops at the first such loss.",
            fix="Compute it in float32, and keep logarithms, roots and divisions away from zero.",
        )
    ]
