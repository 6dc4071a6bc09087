"""The steps of a cycle that follow stereo. Each is a `Stage`, or an `Inference` for an `AsyncStage`."""
