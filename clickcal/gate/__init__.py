"""The launch verdict and its reports."""
