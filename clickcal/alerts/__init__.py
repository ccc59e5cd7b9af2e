"""Drift detection, the click-feed guard, and what Prometheus and Grafana see."""
