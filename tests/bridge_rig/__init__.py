"""Stand-ins for what is at the far end of each output, for the benchmarks and the tests."""
