"""How far a generator's images are from real ones."""

import numpy as np


def frechet_distance(these: np.ndarray, those: np.ndarray) -> float:
    """The Fréchet (2-Wasserstein) distance between Gaussians fitted to two sets of images' pixels, not squared."""
    a, b = (images.reshape(len(images), -1).astype(np.float64) for images in (these, those))
    between_means = np.square(a.mean(axis=0) - b.mean(axis=0)).sum()
    a, b = ((each - each.mean(axis=0)) / np.sqrt(len(each)) for each in (a, b))
    return float(np.sqrt(between_means + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")))


def generator_distance(generator, real: np.ndarray) -> float:
    """For as many samples as there are real images."""
    noise = np.random.default_rng(0).standard_normal((len(real), *generator.input_shape[1:]), np.float32)
    return frechet_distance(np.asarray(generator(noise)), real)
