"""The loop of `monitor`. It works nothing out itself, and only calls the views."""
