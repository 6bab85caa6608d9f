"""Which OSDs get how much of each pool's data. No I/O."""
