"""The values that every other package passes around. No I/O, and no arithmetic to speak of."""
