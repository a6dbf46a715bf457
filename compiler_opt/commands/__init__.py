"""One module for each command other than `train`."""
