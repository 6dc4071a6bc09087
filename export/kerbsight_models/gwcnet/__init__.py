"""Fast-GwcNet: group-wise correlation stereo with S2-attention, SAFM and MAPM."""
