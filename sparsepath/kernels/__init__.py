"""From arrays to code to a callable: shared decoders, and a back end for each device."""
