"""A generator and a discriminator that train against each other, each with an optimizer of its own."""

import math
from typing import Any

import keras
from keras import layers, ops
from pydantic import PositiveFloat, PositiveInt

from tpuline.job.errors import BadInput
from tpuline.models.gradients import gradients
from tpuline.models.spec import Spec

FIRST_SIDE = 7


class Gan(keras.Model):
    def __init__(self, generator: keras.Model, discriminator: keras.Model, learning_rate: float) -> None:
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        self.noise = keras.random.SeedGenerator()
        self.cross_entropy = keras.losses.BinaryCrossentropy(from_logits=True)
        self.compile(keras.optimizers.Adam(learning_rate, beta_1=0.5))
        self.optimizer.build(generator.trainable_weights)
        self.discriminator_optimizer = keras.optimizers.Adam(learning_rate, beta_1=0.5)
        self.discriminator_optimizer.build(discriminator.trainable_weights)

    def call(self, images: Any) -> Any:
        return self.discriminator(images)

    def train_step(self, data: tuple[Any, Any]) -> dict[str, Any]:
        images, _ = data
        noise = keras.random.normal((images.shape[0], *self.generator.input_shape[1:]), seed=self.noise)

        def forward() -> tuple[list[Any], None]:
            real = self.discriminator(images, training=True)
            fake = self.discriminator(self.generator(noise, training=True), training=True)
            fooling = self.cross_entropy(ops.ones_like(fake), fake)
            judging = self.cross_entropy(ops.ones_like(real), real) + self.cross_entropy(ops.zeros_like(fake), fake)
            return [fooling, judging], None

        generator, discriminator = self.generator.trainable_weights, self.discriminator.trainable_weights
        (fooling, judging), _, (for_generator, for_discriminator) = gradients(forward, generator, discriminator)
        self.optimizer.apply(for_generator, generator)
        self.discriminator_optimizer.apply(for_discriminator, discriminator)
        return {"generator_loss": fooling, "discriminator_loss": judging}


def build(
    spec: Spec, latent: PositiveInt = 32, filters: PositiveInt = 16, learning_rate: PositiveFloat = 1e-3
) -> keras.Model:
    if len(spec.input_shape) != 3:
        raise BadInput("The recipe dcgan takes images, and these records hold none. Use the recipe mlp.")
    height, width, channels = spec.input_shape
    doublings = max(1, math.ceil(math.log2(max(height, width) / FIRST_SIDE)))
    widths = [filters * min(2**level, 8) for level in range(doublings)]
    first = (math.ceil(height / 2**doublings), math.ceil(width / 2**doublings), widths[-1])

    generator = [keras.Input((latent,)), *_normalized(layers.Dense, math.prod(first)), layers.Reshape(first)]
    for count in widths[-2::-1]:
        generator += _normalized(layers.Conv2DTranspose, count, 4, 2, "same")
    generator += [
        layers.Conv2DTranspose(channels, 4, 2, "same", activation="sigmoid", dtype="float32"),
        layers.Cropping2D(((0, -height % 2**doublings), (0, -width % 2**doublings)), dtype="float32"),
    ]
    discriminator = [keras.Input(spec.input_shape), layers.Rescaling(2, -1)]
    discriminator += [_small(layers.Conv2D, filters, 4, 2, "same"), layers.LeakyReLU(0.2)]
    for count in widths[1:]:
        discriminator += _normalized(layers.Conv2D, count, 4, 2, "same", leak=0.2)
    discriminator += [layers.Flatten(), layers.Dense(1, dtype="float32")]
    return Gan(keras.Sequential(generator), keras.Sequential(discriminator), learning_rate)


def _small(kind: type[keras.Layer], *arguments: int | str) -> keras.Layer:
    return kind(*arguments, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02))


def _normalized(kind: type[keras.Layer], *arguments: int | str, leak: float = 0) -> list[keras.Layer]:
    """Without normalization on both sides, the generator soon draws one image only."""
    return [_small(kind, *arguments), layers.BatchNormalization(momentum=0.9), layers.ReLU(negative_slope=leak)]
