"""Cinder's API. Only `cinder.py` and `errors.py` import openstacksdk, an optional extra."""
