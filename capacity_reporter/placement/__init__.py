"""What a scheduler knows and how it ranks. No I/O, and no import of Cinder."""
