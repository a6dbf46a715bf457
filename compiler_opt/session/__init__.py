"""One start of the trainer, or a forecast of one."""
