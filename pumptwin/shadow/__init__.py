"""Shadow mode: candidates judged beside a real controller, which is only ever read."""
