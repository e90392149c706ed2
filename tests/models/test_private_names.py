"""Every private attribute of Keras and TensorFlow that tpuline uses. Begin an upgrade of either here.

An import that has moved fails by itself. But to assign an attribute that the library has dropped does nothing at all.
"""

import ast
import re

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.backend.tensorflow import rnn
from tensorflow.python.framework.ops import gradient_registry

from support import ROOT

PRIVATE = {
    "layer": "_dispatch_call _flatten_layers _loss_ids _non_trainable_variables _tracker _trainable_variables",
    "model": "_compile_config _compile_loss _compile_metrics _compiled_metrics_update_state _distribute_strategy "
    "_loss_tracker _symbolic_build",
    "metrics": "_user_metrics _user_weighted_metrics",
    "optimizer": "_all_reduce_sum_gradients _clip_gradients _distribution_strategy _model_variables_moving_average "
    "_trainable_variables",
    "variable": "_deferred_initialize _dtype _initialize_with_initializer _initializer _path _value",
    "rnn": "_is_gpu_available",
    "graph": "_functions",
    "gradients": "_registry",
}
UNCHECKED = {"_enable_packed_variable_in_eager_mode", "_exit"}
"""The first belongs to a TPUStrategy, which only the check builds. The second is the standard library's."""
FOLDERS = ("models", "trainer", "serving", "components/check")


def private_names(file):
    """Attributes of other objects than `self`, and those that are named to `replaced` or to `update`."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case (
                ast.Attribute(attr=name)
                | ast.keyword(arg=str(name))
                | ast.Call(func=ast.Name(id="replaced"), args=[_, ast.Constant(value=name), _])
            ) if re.match("_[a-z]", name):
                yield name


def test_the_list_holds_every_private_name_in_the_source():
    used = {name for folder in FOLDERS for file in (ROOT / folder).rglob("*.py") for name in private_names(file)}
    assert used - UNCHECKED - set(" ".join(PRIVATE.values()).split()) == set()


def test_the_libraries_still_have_them():
    model = keras.Sequential([keras.Input((2,)), layer := keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(use_ema=True), "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    owners = {"layer": layer, "model": model, "metrics": model._compile_metrics, "optimizer": model.optimizer}
    owners |= {"variable": layer.kernel, "rnn": rnn, "graph": tf.Graph(), "gradients": gradient_registry}

    gone = [(owner, name) for owner in PRIVATE for name in PRIVATE[owner].split() if not hasattr(owners[owner], name)]

    assert gone == []
    assert "dense" in global_state.get_global_attribute("object_name_uids")
