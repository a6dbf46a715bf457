"""How a policy improves. `base` has what the trainer asks of an algorithm."""
