"""The plugin that cinder-scheduler loads. It starts no thread and never imports rados."""
