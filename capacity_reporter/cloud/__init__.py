"""The clients of OpenStack's APIs. They need openstacksdk, which is an optional extra."""
