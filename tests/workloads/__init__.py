"""Projects, programs and edits that both the tests and the benchmarks use."""
