"""Times mmbeam against its peers. Run with `python -m benchmarks`."""
