"""The models that tools/generate_model_fixtures.py wrote, and what TensorFlow gives for them."""

from pathlib import Path

DATA = Path(__file__).parent / "data"
FRESH = {"w": [1, 2], "seen": -1, "id": 1}
TRAINED = {"w": [7, 9], "seen": 5, "id": 1}  # after train(x=5)


def state(model):
    return {key: value.tolist() for key, value in model.signatures["get"](word="b").items()}
