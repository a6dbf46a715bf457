"""What a run leaves: checkpoints, history, TensorBoard events and its summary."""
