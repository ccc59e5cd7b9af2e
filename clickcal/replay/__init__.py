"""Pseudo-traffic: Criteo rows or a simulator, the models that score them, and the streamer."""
