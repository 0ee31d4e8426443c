#pragma once

// Marks a function that host code and CUDA kernels share.
#ifdef __CUDACC__
#define HEDDLE_PORTABLE __host__ __device__ __forceinline__
#else
#define HEDDLE_PORTABLE [[gnu::always_inline]] inline
#endif

// Compiles a CPU loop once for each vector width; the loader picks the widest that the machine
// has. ThreadSanitizer cannot start under such a resolver, and clang refuses it on templates.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HEDDLE_VECTORISED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define HEDDLE_VECTORISED
#endif
