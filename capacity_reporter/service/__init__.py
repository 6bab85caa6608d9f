"""The process of `serve`, which walks the pools and publishes the reports."""
