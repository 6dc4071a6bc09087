// KS_ALSO_AVX2 compiles a function twice on x86, and the loader picks the one that the processor can run.
#pragma once

#include <cstdlib>  // defines __GLIBC__

#if defined(__x86_64__) && defined(__GLIBC__)
#define KS_ALSO_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define KS_ALSO_AVX2
#endif
