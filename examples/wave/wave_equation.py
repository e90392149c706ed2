"""Solves u_tt = u_xx + u_yy on the periodic unit square, with the grid's rows shared among all devices."""

import argparse
import json
import math
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

COURANT = 0.5
DROPS = [(0.35, 0.4), (0.62, 0.65)]
WIDTH = 0.04


def first_wave(cells):
    """Two drops on a surface at rest."""
    y, x = np.mgrid[:cells, :cells] / cells
    return sum(np.exp(-((x - left) ** 2 + (y - top) ** 2) / WIDTH**2) for left, top in DROPS)


def exact(start, time):
    """Each Fourier mode of a surface at rest swings as cos(|k| t)."""
    k = 2 * np.pi * np.fft.fftfreq(len(start), 1 / len(start))
    return np.fft.ifft2(np.fft.fft2(start) * np.cos(np.hypot(k[:, None], k) * time)).real


def solve(start, time):
    """Leapfrog, of second order in space and time. XLA exchanges the rows at the shards' edges."""
    steps = math.ceil(time * len(start) / COURANT)
    factor = (time / steps * len(start)) ** 2

    def acceleration(u):
        return factor * (sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u)

    def step(_, state):
        u, velocity = state
        u = u + velocity
        return u, velocity + acceleration(u)

    @jax.jit
    def run(u):
        return jax.lax.fori_loop(0, steps, step, (u, acceleration(u) / 2))[0]

    rows = NamedSharding(Mesh(jax.devices(), ["rows"]), PartitionSpec("rows"))
    u = jax.make_array_from_callback(start.shape, rows, lambda part: start[part].astype(np.float32))
    return multihost_utils.process_allgather(run(u), tiled=True)


def picture(u):
    """Crests in red, troughs in blue."""
    height = u / np.abs(u).max()
    crest, trough = height.clip(0, 1), (-height).clip(0, 1)
    return Image.fromarray((255 * (1 - np.stack([trough, crest + trough, crest], axis=-1))).astype(np.uint8))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[256], help="along a side; a multiple of the devices")
    parser.add_argument("--time", type=float, default=0.3)
    options = parser.parse_args()
    if (hosts := int(os.environ.get("TPULINE_HOSTS", 1))) > 1:
        jax.distributed.initialize(os.environ["TPULINE_COORDINATOR"], hosts, int(os.environ["TPULINE_HOST"]))
    print(f"{jax.device_count()} {jax.default_backend()} device(s) on {hosts} host(s)")

    metrics = {"devices": jax.device_count(), "hosts": jax.process_count()}
    for cells in options.cells:
        start = first_wave(cells)
        u = solve(start, options.time)
        metrics[f"error_{cells}"] = error = float(np.sqrt(np.mean((u - exact(start, options.time)) ** 2)))
        print(f"{cells} x {cells} cells: root mean square error {error:.3e}")

    if os.environ.get("TPULINE_HOST", "0") == "0":
        output = Path(os.environ.get("TPULINE_OUTPUT", "."))
        picture(u).save(output / "wave.png")
        (output / "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
