"""The built-in decoders. Importing a module registers its functions."""

from kerbsight_runtime.models.decoders import boxes, disparity, instances, masks, vectors

__all__ = ["boxes", "disparity", "instances", "masks", "vectors"]
