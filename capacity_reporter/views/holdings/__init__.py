"""Who holds the space: the images, and their sums."""
