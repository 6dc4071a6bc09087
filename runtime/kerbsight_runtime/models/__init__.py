"""Running an exported model: its preset, its metadata, the back ends and the decoders."""
