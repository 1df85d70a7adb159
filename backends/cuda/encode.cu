// One thread a row. Overwrites `keys` [columns, rows], which are as wide as the values.
extern "C" __global__ void column_keys(const void* X, long long itemsize, long long row_stride,
                                       long long column_stride, long long n_rows,
                                       long long n_columns, long long infinity, long long largest,
                                       void* keys) {
  const Matrix matrix = {X, itemsize, row_stride, column_stride};
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (long long column = 0; column < n_columns; ++column) {
    const long long key = sort_key(matrix.bits(row, column), infinity, largest);
    if (itemsize == 4) {
      ((int*)keys)[column * n_rows + row] = (int)key;
    } else {
      ((long long*)keys)[column * n_rows + row] = key;
    }
  }
}

template <class Key>
__device__ inline long long count_lower(const Key* line, long long length, Key key) {
  long long low = 0;
  for (long long high = length; low < high;) {
    const long long middle = (low + high) / 2;
    if (line[middle] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// One thread a key (x) of a line (y). Overwrites `counts`, which is shaped like `keys`.
extern "C" __global__ void count_below(const void* lines, long long length, const void* keys,
                                       long long n_keys, long long itemsize, long long* counts) {
  const long long number = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (number >= n_keys) return;
  const long long start = blockIdx.y * length, at = blockIdx.y * n_keys + number;
  counts[at] =
      itemsize == 4
          ? count_lower((const int*)lines + start, length, ((const int*)keys)[at])
          : count_lower((const long long*)lines + start, length, ((const long long*)keys)[at]);
}

// One thread a row (x) and a tile of 32 bundles (y). Overwrites both copies of the codes.
extern "C" __global__ void encode(const void* X, long long itemsize, long long row_stride,
                                  long long column_stride, long long n_rows, long long n_bundles,
                                  const long long* bundles, const long long* digits,
                                  const double* highest, void* by_row, long long width,
                                  unsigned char* by_feature) {
  const Matrix matrix = {X, itemsize, row_stride, column_stride};
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (long long first = blockIdx.y * 32; first < min(blockIdx.y * 32LL + 32, width); first += 4) {
    unsigned word = 0;
#pragma unroll
    for (int byte = 0; byte < 4; ++byte) {
      if (first + byte >= n_bundles) continue;
      for (long long digit = bundles[first + byte]; digit < bundles[first + byte + 1]; ++digit) {
        const long long feature = digits[2 * digit];
        const double value = matrix.value(row, feature);
        unsigned passed = 0;
        for (int step = MAX_CODES / 2; step > 0; step /= 2) {
          if (highest[feature * MAX_CODES + passed + step] < value) passed += step;
        }
        const unsigned code = value != value ? MISSING_CODE : passed + 1;
        by_feature[feature * n_rows + row] = code;
        word += code * (unsigned)digits[2 * digit + 1] << 8 * byte;
      }
    }
    ((unsigned*)by_row)[(row * width + first) / 4] = word;
  }
}
