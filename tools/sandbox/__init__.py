"""A private Ceph, RabbitMQ, MariaDB and Cinder on loopback, and the rest of OpenStack."""
