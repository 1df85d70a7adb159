// Shared by every kernel. The constants of layout.py and the formulas come before this file.
// So does HAS_LEVELS: tables with no categories get a build that has no code for them.

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane_id() { return threadIdx.x & 31; }

// The sum over this lane and those below it.
__device__ inline long long warp_prefix_sum(long long value) {
  for (int step = 1; step < 32; step *= 2) {
    const long long below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

template <class T, class Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
  for (int step = 16; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  }
  return value;
}

template <class T>
__device__ inline T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ inline T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return b > a ? b : a; });
}

template <class T>
__device__ inline T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return b < a ? b : a; });
}

__device__ inline long long add_global(long long* target, long long value) {
  return (long long)atomicAdd((unsigned long long*)target, (unsigned long long)value);
}

// A 64-bit addition from 32-bit atomics, the only native ones in shared memory.
__device__ inline void add_shared(unsigned* low, unsigned* high, long long value) {
  const unsigned low_part = (unsigned)value, before = atomicAdd(low, low_part);
  const unsigned high_part = (unsigned)(value >> 32) + (before + low_part < before);
  if (high_part != 0) atomicAdd(high, high_part);
}

__device__ inline long long join_halves(unsigned low, unsigned high) {
  return (long long)((unsigned long long)high << 32 | low);
}

// The user's float32 or float64 table, in any order.
struct Matrix {
  const void* data;
  long long itemsize, row_stride, column_stride;

  __device__ long long bits(long long row, long long column) const {
    const long long at = row * row_stride + column * column_stride;
    return itemsize == 4 ? ((const int*)data)[at] : ((const long long*)data)[at];
  }

  __device__ double value(long long row, long long column) const {
    const long long word = bits(row, column);
    if (itemsize == 8) return __longlong_as_double(word);
    return restore_subnormal(__int_as_float((int)word), word);
  }
};

// Leaf labels are 2 or 4 bytes wide.
__device__ inline int load_leaf(const void* leaves, long long itemsize, long long at) {
  return itemsize == 2 ? ((const unsigned short*)leaves)[at] : ((const int*)leaves)[at];
}

// Codes are 1, 2 or 4 bytes wide.
struct CodeTable {
  const void* data;
  long long itemsize;

  __device__ int operator[](long long at) const {
    if (HAS_LEVELS && itemsize == 2) return ((const unsigned short*)data)[at];
    return itemsize == 1 ? ((const unsigned char*)data)[at] : ((const int*)data)[at];
  }
};

// Levels go in order of their means, and then of their codes.
__device__ inline bool comes_before(double mean, int code, double other_mean, int other_code) {
  return mean < other_mean || (mean == other_mean && code < other_code);
}
