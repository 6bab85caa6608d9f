"""Applying a plan: each move is checked, made through Cinder, and followed to its end."""
