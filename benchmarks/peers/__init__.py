"""The peers' side of each benchmark. Each module runs in its peer's own environment."""
