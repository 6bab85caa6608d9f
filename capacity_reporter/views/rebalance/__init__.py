"""Which volumes to move, and where. `planner.make_plan` turns `Facts` into a `Plan`."""
