"""Ratios, metrics, maps and click delays, as functions of arrays."""
