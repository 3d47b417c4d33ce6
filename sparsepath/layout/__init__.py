"""From a partition to arrays: the one lowering, for both devices."""
