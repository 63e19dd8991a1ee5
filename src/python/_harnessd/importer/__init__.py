"""`harnessd import`: runs a user's module, and gives the config that does what its agents do."""
