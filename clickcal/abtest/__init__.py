"""Noise filters and decisions for A/B tests."""
