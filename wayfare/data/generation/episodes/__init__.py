"""Episode generators for every task. Continuous episodes are validated by running the expert on them."""
