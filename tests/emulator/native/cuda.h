// The part of CUDA C++ that the emulator knows, included ahead of the kernels' source.
#pragma once
#include "interface.h"

// The sanitizer does not instrument structs passed to or returned by a call, so inline them all.
#define __global__ __attribute__((flatten))
#define __device__
#define __host__
#define __forceinline__ inline
#define __restrict__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// thread_local is the one storage class that is static in a function and may also follow `extern`.
// No static array exceeds 48 KiB, so the alignment leaves a gap after each that catches overruns.
#define __shared__ thread_local __attribute__((aligned(65536)))
__attribute__((used)) __shared__ unsigned shared_words[60 * 1024];

// Constant for as long as any one thread can tell, which also keeps them from being instrumented.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

// Vector types

#define EMULATOR_PAIR(name, T)                    \
  struct alignas(2 * sizeof(T)) name { T x, y; }; \
  inline name make_##name(T x, T y) { return {x, y}; }
#define EMULATOR_QUAD(name, T)                          \
  struct alignas(4 * sizeof(T)) name { T x, y, z, w; }; \
  inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_PAIR(int2, int)
EMULATOR_PAIR(uint2, unsigned)
EMULATOR_PAIR(longlong2, long long)
EMULATOR_PAIR(ulonglong2, unsigned long long)
EMULATOR_PAIR(float2, float)
EMULATOR_PAIR(double2, double)
EMULATOR_QUAD(uchar4, unsigned char)
EMULATOR_QUAD(int4, int)
EMULATOR_QUAD(uint4, unsigned)
EMULATOR_QUAD(float4, float)

// Arithmetic

#define EMULATOR_MIN_MAX(Result, A, B)                                  \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
EMULATOR_MIN_MAX(int, int, int)
EMULATOR_MIN_MAX(unsigned, unsigned, unsigned)
EMULATOR_MIN_MAX(unsigned, int, unsigned)
EMULATOR_MIN_MAX(unsigned, unsigned, int)
EMULATOR_MIN_MAX(long long, long long, long long)
EMULATOR_MIN_MAX(unsigned long long, unsigned long long, unsigned long long)
inline double fmin(double a, double b) { return __builtin_fmin(a, b); }
inline double fmax(double a, double b) { return __builtin_fmax(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

// Only functions that IEEE 754 defines exactly: exp or log would not match a GPU bit for bit.
#define EMULATOR_MATH(name)                                     \
  inline double name(double x) { return __builtin_##name(x); }  \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline float name##f(float x) { return __builtin_##name##f(x); }
EMULATOR_MATH(floor)
EMULATOR_MATH(ceil)
EMULATOR_MATH(trunc)
EMULATOR_MATH(rint)
EMULATOR_MATH(fabs)
EMULATOR_MATH(sqrt)
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

namespace emulator {
template <class To, class From> To reinterpret(From value) {
  To result = 0;
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}
}  // namespace emulator
inline double __longlong_as_double(long long x) { return emulator::reinterpret<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::reinterpret<long long>(x); }
inline float __int_as_float(int x) { return emulator::reinterpret<float>(x); }
inline int __float_as_int(float x) { return emulator::reinterpret<int>(x); }
inline float __uint_as_float(unsigned x) { return emulator::reinterpret<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::reinterpret<unsigned>(x); }
template <class T> T __ldg(const T* address) { return *address; }

// Barriers, votes and shuffles

#define EMULATOR_LINE int line = __builtin_LINE()
inline void __syncthreads(EMULATOR_LINE) { emulator::synchronize_block(0, line); }
inline int __syncthreads_count(int predicate, EMULATOR_LINE) {
  return emulator::synchronize_block(predicate, line);
}
inline int __syncthreads_or(int predicate, EMULATOR_LINE) {
  return emulator::synchronize_block(predicate, line) > 0;
}
inline void __syncwarp(unsigned mask = ~0u, EMULATOR_LINE) {
  emulator::synchronize_warp(mask, line);
}
inline unsigned __ballot_sync(unsigned mask, int predicate, EMULATOR_LINE) {
  return emulator::ballot(mask, predicate, line);
}
inline int __any_sync(unsigned mask, int predicate, EMULATOR_LINE) {
  return emulator::ballot(mask, predicate, line) != 0;
}
inline int __all_sync(unsigned mask, int predicate, EMULATOR_LINE) {
  return emulator::ballot(mask, predicate, line) == ~0u;
}

// The unary plus promotes narrow integers as CUDA's overloads do, and rejects structs.
#define EMULATOR_SHUFFLE(name, source_lane)                                                        \
  template <class T> auto name(unsigned mask, T value, int other, int width = 32, EMULATOR_LINE) { \
    const int lane = threadIdx.x % 32, first = lane & -width, source = source_lane;                \
    const bool exists = source >= first && source < first + width;                                 \
    const auto bits = emulator::reinterpret<unsigned long long>(+value);                           \
    return emulator::reinterpret<decltype(+value)>(                                                \
        emulator::shuffle(mask, bits, exists ? source : lane, line));                              \
  }
EMULATOR_SHUFFLE(__shfl_sync, first + (other & (width - 1)))
EMULATOR_SHUFFLE(__shfl_up_sync, lane - other)
EMULATOR_SHUFFLE(__shfl_down_sync, lane + other)
EMULATOR_SHUFFLE(__shfl_xor_sync, lane ^ other)

// Atomics. Fibers are never preempted, so these only have to be told apart from plain accesses.

#define EMULATOR_ATOMIC(name, T, updated)                                                     \
  __attribute__((no_sanitize_thread, noipa)) inline T unchecked_##name(T* address, T value) { \
    const T old = *address;                                                                   \
    *address = updated;                                                                       \
    return old;                                                                               \
  }                                                                                           \
  inline T name(T* address, T value) {                                                        \
    emulator::check_atomic(address, sizeof(T));                                               \
    return unchecked_##name(address, value);                                                  \
  }
#define EMULATOR_ATOMICS(name, updated)    \
  EMULATOR_ATOMIC(name, int, updated)      \
  EMULATOR_ATOMIC(name, unsigned, updated) \
  EMULATOR_ATOMIC(name, unsigned long long, updated)
EMULATOR_ATOMICS(atomicAdd, old + value)
EMULATOR_ATOMICS(atomicOr, old | value)
EMULATOR_ATOMICS(atomicExch, value)
EMULATOR_ATOMICS(atomicMax, old > value ? old : value)
EMULATOR_ATOMICS(atomicMin, old < value ? old : value)
EMULATOR_ATOMIC(atomicMax, long long, old > value ? old : value)
EMULATOR_ATOMIC(atomicMin, long long, old < value ? old : value)
