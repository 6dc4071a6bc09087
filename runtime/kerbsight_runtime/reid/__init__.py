"""One identity for an object across cameras and runs, and the store of where it was seen."""
