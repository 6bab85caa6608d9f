"""Pure arithmetic on what might be: what-if, the rebalance plan and the audit."""
