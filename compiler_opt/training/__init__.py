"""The training loop, stop rules, validation and the verdict. It imports no TensorFlow."""
