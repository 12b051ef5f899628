"""For programs that build their graphs with TensorFlow. Importing this imports TensorFlow."""

from zrt.tensorflow.managers import route_targets
from zrt.tensorflow.session import Session

__all__ = ["Session"]

route_targets()
