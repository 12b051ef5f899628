"""TensorFlow's checkpoint files."""
