"""The devices that do the arithmetic."""

from collections.abc import Sequence
from contextlib import suppress

import tensorflow as tf

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.job.errors import BadInput
from tpuline.trainer.engine import Devices, NodeFault
from tpuline.trainer.node.chip_server import PORT


def open_strategy(tpu_type: str, devices: Devices) -> tf.distribute.Strategy:
    if devices.tpu:
        return tpu_strategy(accelerator(tpu_type).replicas, devices.addresses if len(devices.addresses) > 1 else ())
    attached = not devices.virtual and tf.config.list_physical_devices("TPU")
    return tpu_strategy() if attached else mirrored_strategy(devices.virtual)


def tpu_strategy(replicas: int | None = None, hosts: Sequence[str] = ()) -> tf.distribute.TPUStrategy:
    """This machine's TPU, or a slice's through each host's gRPC worker. There is no falling back."""
    addresses = [f"grpc://{host if ':' in host else f'{host}:{PORT}'}" for host in hosts]
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(",".join(addresses) or "local")
        tf.config.experimental_connect_to_cluster(resolver)
        if not tf.config.list_logical_devices("TPU"):
            raise NodeFault(f"TensorFlow {tf.__version__} finds no TPU on {', '.join(hosts) or 'this machine'}.")
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise NodeFault(f"The TPU did not open: {error}") from error
    if replicas and strategy.num_replicas_in_sync != replicas:
        raise NodeFault(f"The node shows {strategy.num_replicas_in_sync} TPU devices, and its type has {replicas}.")
    return strategy


def mirrored_strategy(replicas: int = 0) -> tf.distribute.MirroredStrategy:
    """So many virtual CPU devices, which TensorFlow makes only before its first operation; for 0, what is there."""
    if replicas > 1:
        virtual = [tf.config.LogicalDeviceConfiguration()] * replicas
        with suppress(RuntimeError):
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], virtual)
        if len(tf.config.list_logical_devices("CPU")) < replicas:
            raise BadInput(f"TensorFlow has already started with fewer than {replicas} devices. Use a new process.")
    if not replicas and tf.config.list_logical_devices("GPU"):
        return tf.distribute.MirroredStrategy()
    # CPU collectives would fix their group's size for the whole process.
    devices = [f"CPU:{index}" for index in range(replicas or 1)]
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def device_kind(strategy: tf.distribute.Strategy) -> str:
    """CPU, GPU or TPU."""
    return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type
