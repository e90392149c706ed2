"""The devices of a slice as one row, and how an array is spread over them."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax._src import distributed, hardware_utils, xla_bridge
from jax._src.lib import _jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.job.errors import BadInput
from tpuline.trainer.engine import Devices, NodeFault

AXIS = "replicas"
SMALLEST_SHARDED = 1024
"""Elements. Below it, gathering an array costs more than its copies do."""
LOOPBACK = "127.0.0.1"

Box = tuple[tuple[int, int], ...]
"""Where a part begins and ends, on each axis of the whole."""
Parts = dict[Box, np.ndarray]
"""What one host holds of an array."""


def open_mesh(tpu_type: str, devices: Devices) -> Mesh:
    """On a slice, this waits for the other hosts."""
    hosts = len(devices.addresses) or 1
    if devices.tpu:
        jax.config.update("jax_platforms", "tpu,cpu")
    elif devices.virtual or hosts > 1 or not _has_accelerator():
        _use_cpu(devices.virtual // hosts or 1)
    try:
        if hosts > 1:
            _join(devices)
        found = jax.devices()
    except RuntimeError as error:
        raise NodeFault(f"JAX could not open the devices: {error}") from error
    wanted = accelerator(tpu_type).replicas if devices.tpu else devices.virtual or len(found)
    if devices.tpu and len(found) != wanted:
        raise NodeFault(f"The node shows {len(found)} TPU devices, and its type has {wanted}.")
    if len(found) < wanted:
        raise BadInput(f"JAX has already started with fewer than {wanted} devices. Use a new process.")
    return mesh_of(found[:wanted])


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    """Each host's devices lie together, so that its rows of a batch do."""
    return Mesh(np.array(sorted(devices, key=lambda device: (device.process_index, device.id))), (AXIS,))


def along(mesh: Mesh, axis: int | None) -> NamedSharding:
    """Split on that axis; for None, whole on every device."""
    return NamedSharding(mesh, PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS))


def weight_sharding(mesh: Mesh, shape: Sequence[int], shard: bool) -> NamedSharding:
    """By the shape alone, so that a weight's gradient and its optimizer state are split as it is."""
    axes = [axis for axis, size in enumerate(shape) if size % mesh.size == 0]
    splits = shard and math.prod(shape) >= SMALLEST_SHARDED
    return along(mesh, max(axes, key=shape.__getitem__, default=None) if splits else None)


def box_of(index: Sequence[slice], shape: Sequence[int]) -> Box:
    return tuple(part.indices(size)[:2] for part, size in zip(index, shape, strict=True))


def own_boxes(like: jax.ShapeDtypeStruct) -> set[Box]:
    return {box_of(index, like.shape) for index in like.sharding.addressable_devices_indices_map(like.shape).values()}


def to_host(array: jax.Array) -> Parts:
    """Copies: on a CPU, a view would change with the next step."""
    shards = {box_of(shard.index, array.shape): shard for shard in array.addressable_shards}
    return {box: np.array(shard.data) for box, shard in shards.items()}


def to_devices(parts: Parts, like: jax.ShapeDtypeStruct) -> jax.Array:
    return jax.make_array_from_callback(like.shape, like.sharding, lambda index: parts[box_of(index, like.shape)])


def _has_accelerator() -> bool:
    return bool(hardware_utils.num_available_tpu_chips_and_device_id()[0]) or hardware_utils.has_visible_nvidia_gpu()


def _use_cpu(count: int) -> None:
    if not xla_bridge.backends_are_initialized():
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", count)


def _join(devices: Devices) -> None:
    def on_loopback() -> _jax.Client:
        collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=LOOPBACK)
        return xla_bridge.make_cpu_client(collectives)

    # It would take SIGTERM for itself. The loop takes it, and the hosts agree on a step to stop at.
    jax.config.update("jax_enable_preemption_service", False)
    if not devices.tpu:  # Left alone, stand-ins would listen on the machine's own name.
        xla_bridge.register_backend_factory("cpu", on_loopback, priority=0, fail_quietly=False)
    address = f"{devices.addresses[0]}:{devices.port}"
    jax.distributed.initialize(
        address,
        len(devices.addresses),
        devices.worker,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
