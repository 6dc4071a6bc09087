// VECTORISED marks a function whose plain loops the compiler vectorises. On x86 it is built for AVX2 as well, and
// the loader picks the one that the processor can run.
#pragma once

#include <cstdlib>  // defines __GLIBC__

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define VECTORISED
#endif
