"""OpenStack's APIs. `records` and `mover` do without openstacksdk, which is an optional extra."""
