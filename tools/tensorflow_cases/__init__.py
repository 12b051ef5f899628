"""Cases whose results are recorded from TensorFlow, for tests/recorded to replay on zrt."""
