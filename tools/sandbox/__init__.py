"""A private Ceph, RabbitMQ, MariaDB and Cinder on loopback."""
