"""Protocol buffers that share TensorFlow's wire and text formats."""
