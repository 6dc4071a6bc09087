"""What a profile measures with: the trace, its statistics, layer times and the board's sensors."""
