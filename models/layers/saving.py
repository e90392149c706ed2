"""For a layer that differs from one of Keras's only in how it trains."""

from typing import TypeVar

from keras.src.api_export import REGISTERED_OBJS_TO_NAMES

Class = TypeVar("Class", bound=type)


def saved_as_keras_layer(cls: Class) -> Class:
    """A .keras file then names Keras's own layer, in its config and its weights' paths, and loads with no tpuline."""
    original = cls.__bases__[-1]
    cls.__name__ = original.__name__
    REGISTERED_OBJS_TO_NAMES[cls] = REGISTERED_OBJS_TO_NAMES[original]
    return cls
