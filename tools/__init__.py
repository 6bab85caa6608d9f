"""Development tools: the sandbox, the demo and the benchmarks. Never installed."""
