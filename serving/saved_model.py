"""Writes a model as a SavedModel that needs TensorFlow alone, with the Keras model and a card beside it."""

import re
import zipfile
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.python.trackable.resource import TrackableResource

from tpuline.cloud.masking import holds_secret
from tpuline.job.data import Data
from tpuline.job.documents.card import CARD, card_of
from tpuline.job.documents.manifest import Manifest
from tpuline.job.errors import BadInput
from tpuline.models.preprocessing.signatures import Signature
from tpuline.models.tasks import task_of_model

OWN_CODE = re.compile(rb'"__lambda__"|"module": (?!"keras)')
"""In a saved model's config: a part that Keras will not load by itself."""


def write_export(model: keras.Model, manifest: Manifest, folder: Path, data: Data | None = None) -> None:
    task = task_of_model(manifest, model)
    wanted = task.signatures(model)
    traced = {name: _trace(signature) for name, signature in wanted.items()}
    # Only the state is attached, and all of it: layers would bring their training graphs along.
    root = tf.Module()
    root.state = list({id(variable): variable for each in traced.values() for variable in each.variables}.values())
    own = (table for signature in wanted.values() for table in signature.tables)
    root.tables = [*task.preprocessor.tables, *own, *_tables(model)]
    root.serve = _by_column(wanted["serving_default"], traced["serving_default"])
    tf.saved_model.save(root, str(folder), traced)

    _write_keras(task.exported(model), folder)
    inputs = {column: spec.name for column, spec in wanted["serving_default"].inputs.items()}
    # An encoder's signature takes the tokens of all its columns together.
    card = card_of(
        manifest, dict.fromkeys(manifest.features, "") if manifest.for_encoder else inputs, data, task.noise_shape
    )
    (folder / CARD).write_text(card.model_dump_json(indent=1), "utf-8")


def refuse_secrets(folder: Path) -> None:
    if leaking := sorted(file.name for file in folder.rglob("*") if file.is_file() and holds_secret(file)):
        raise BadInput(
            f"The model holds a secret's value, in {', '.join(leaking)}, so it is not stored. "
            "Keep the value out of its layers' names, attributes and configs."
        )


def _trace(signature: Signature) -> tf.types.experimental.ConcreteFunction:
    def serve(**tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return signature.answer({column: tensors[spec.name] for column, spec in signature.inputs.items()})

    arguments = {spec.name: spec for spec in signature.inputs.values()}
    return tf.function(serve, autograph=False).get_concrete_function(**arguments)


def _by_column(signature: Signature, traced: tf.types.experimental.ConcreteFunction) -> object:
    """For callers in Python: it takes one dict, under the columns' own names, and converts lists and arrays."""
    return tf.function(
        lambda columns: traced(**{spec.name: columns[column] for column, spec in signature.inputs.items()}),
        input_signature=[signature.inputs],
        autograph=False,
    )


def _tables(model: keras.Model) -> list[TrackableResource]:
    """The lookup tables in the model's own layers."""
    held = (value for layer in model._flatten_layers() for value in vars(layer).values())
    return [value for value in held if isinstance(value, TrackableResource)]


def _write_keras(model: keras.Model, folder: Path) -> None:
    """Less its optimizer and loss: their state is not the trained one, and loading them may take the user's code."""
    training = {name: vars(model).pop(name) for name in ("compiled", "optimizer") if name in vars(model)}
    model.compiled = False
    try:
        # The weights load into what the job's own function builds, whatever that holds.
        if not _saves_whole(model, folder / "model.keras"):
            model.save_weights(folder / "model.weights.h5")
    finally:
        vars(model).update(training)


def _saves_whole(model: keras.Model, file: Path) -> bool:
    """Whether the file was written, and loads with neither the user's code nor `safe_mode=False`."""
    try:
        model.save(file)
    except (NotImplementedError, TypeError):  # Some part has no get_config.
        file.unlink(missing_ok=True)
        return False
    with zipfile.ZipFile(file) as archive:
        return not OWN_CODE.search(archive.read("config.json"))
