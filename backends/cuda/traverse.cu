// One thread a row (x) and output (y). Overwrites `raw` [outputs, rows].
extern "C" __global__ void traverse(const void* X, long long itemsize, long long row_stride,
                                    long long column_stride, long long n_rows, const void* links,
                                    const double* values, const long long* roots, long long n_trees,
                                    const double* baseline, double* raw) {
  const Matrix matrix = {X, itemsize, row_stride, column_stride};
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  double total = baseline[blockIdx.y];
  for (long long tree = blockIdx.y; tree < n_trees; tree += gridDim.y) {
    long long node = roots[tree];
    for (;;) {
      const longlong2 link = ((const longlong2*)links)[node];
      if (link.y >> 32 == node) break;
      const double value = matrix.value(row, (unsigned)link.y >> 1);
      node = (link.y >> 32) + value_side(value, __longlong_as_double(link.x), link.y & 1);
    }
    total += values[node];
  }
  raw[blockIdx.y * n_rows + row] = total;
}
