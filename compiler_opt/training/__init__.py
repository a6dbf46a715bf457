"""The training loop and its controls. It is handed its learner and has no TensorFlow."""
