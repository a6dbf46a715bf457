"""The loop and what it decides. It has no TensorFlow."""
