"""What could be freed, and how. Only what nothing can refer to is `unused`; the rest is `ask`."""
