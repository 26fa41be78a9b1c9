"""Measurements on public data sets. Each module runs as `python -m benchmarks.<name>`."""
