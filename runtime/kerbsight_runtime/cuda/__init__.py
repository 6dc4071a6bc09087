"""The GPU: one interface to CUDA with two adapters, memory, and the kernels that NVRTC compiles."""
