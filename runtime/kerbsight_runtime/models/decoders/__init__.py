"""The built-in decoders. Importing a module registers its functions."""

from kerbsight_runtime.models.decoders import boxes, disparity, masks, vectors

__all__ = ["boxes", "disparity", "masks", "vectors"]
