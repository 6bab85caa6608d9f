"""A cloud as it was read once, who owns its images, and the file that keeps it."""
