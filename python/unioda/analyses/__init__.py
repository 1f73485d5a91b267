"""The public analyses. Each hands a learner to `resample`."""
