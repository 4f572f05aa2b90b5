"""The fuzzers behind tests/run-fuzz."""
