"""Tells three species of iris apart, on a TPU if there is one. Nothing here knows of tpuline."""

import argparse
import json
import os
from pathlib import Path

import keras
import tensorflow as tf

MEASURES = ["sepalLength", "sepalWidth", "petalLength", "petalWidth"]
SPECIES = ["setosa", "versicolor", "virginica"]
BATCH = 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
for name in ("--data", "--checkpoints", "--output"):
    parser.add_argument(name, type=Path, required=True)
options = parser.parse_args()

try:
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver()
    tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    strategy = tf.distribute.TPUStrategy(resolver)
except ValueError:
    strategy = tf.distribute.MirroredStrategy()
print(f"{type(strategy).__name__} with {strategy.num_replicas_in_sync} replica(s)")


def parse(record):
    columns = {name: tf.io.FixedLenFeature([], tf.float32) for name in MEASURES}
    row = tf.io.parse_single_example(record, columns | {"species": tf.io.FixedLenFeature([], tf.string)})
    return tf.stack([row[name] for name in MEASURES]), tf.argmax(row["species"] == SPECIES, output_type=tf.int32)


def read(split):
    return tf.data.TFRecordDataset(sorted(map(str, options.data.glob(f"{split}-*.tfrecord")))).map(parse)


def build():
    return keras.Sequential([keras.Input([4]), keras.layers.Dense(32, "tanh"), keras.layers.Dense(len(SPECIES))])


keras.utils.set_random_seed(0)
with strategy.scope():
    model = build()
    optimizer = keras.optimizers.Adam(float(os.environ.get("LEARNING_RATE", 0.01)))
    optimizer.build(model.trainable_variables)
epoch = tf.Variable(0)
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, epoch=epoch)
checkpoints = tf.train.CheckpointManager(checkpoint, options.checkpoints, max_to_keep=2)
checkpoints.restore_or_initialize()


@tf.function
def train_step(batch):
    def on_replica(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return strategy.reduce("SUM", strategy.run(on_replica, batch), axis=None)


batches = strategy.experimental_distribute_dataset(read("train").cache().shuffle(1000).batch(BATCH, True))
while epoch < options.epochs:
    losses = [train_step(batch) for batch in batches]
    epoch.assign_add(1)
    checkpoints.save()
    print(f"epoch {int(epoch)}: loss {tf.reduce_mean(losses):.4f}")

# A copy made outside the strategy loads on any machine.
served = build()
served.set_weights(model.get_weights())
served.export(options.output / "model", verbose=False)
right = [bool(tf.argmax(served(x[None])[0], output_type=tf.int32) == y) for x, y in read("test")]
(options.output / "metrics.json").write_text(json.dumps({"accuracy": sum(right) / len(right)}))
print(f"{sum(right)} of {len(right)} test flowers right")
