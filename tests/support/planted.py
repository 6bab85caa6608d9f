"""What a test plants in a process: another driver, or a fault in our reading."""

OTHER = {"volume_driver": "tests.support.drivers.other_driver.OtherDriver"}

MISREAD = """
import dataclasses
from capacity_reporter_rbd import details
description = details.description
details.description = lambda *given: dataclasses.replace(description(*given), {})
"""
