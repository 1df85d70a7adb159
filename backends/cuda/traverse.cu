// The number of the leaf that a row reaches from a tree's root.
__device__ inline long long walk(const Matrix& matrix, long long row, const longlong2* root,
                                 const long long* sets) {
  longlong2 link = *root;
  while (link.x < LEAF_BITS) {
    const double value = matrix.value(row, (unsigned)link.y >> 1);
    const long long side = is_set(link.x)
                               ? side_by_set(sets, link.x, level_of(value), link.y & 1)
                               : value_side(value, __longlong_as_double(link.x), link.y & 1);
    link = root[(link.y >> 32) + side];
  }
  return link.x - LEAF_BITS;
}

// One thread a row (x) and a turn of the trees (y). Overwrites `raw` [outputs, rows].
extern "C" __global__ void traverse(const void* X, long long itemsize, long long row_stride,
                                    long long column_stride, long long n_rows, const void* links,
                                    const long long* roots, const long long* sets,
                                    const long long* set_roots, long long n_trees,
                                    const double* values, long long width, const double* baseline,
                                    double* raw) {
  const Matrix matrix = {X, itemsize, row_stride, column_stride};
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  baseline += blockIdx.y * width, raw += blockIdx.y * width * n_rows + row;
  double first = baseline[0];  // most models have no other, so this one stays in a register
  for (long long at = 1; at < width; ++at) raw[at * n_rows] = baseline[at];
  for (long long tree = blockIdx.y; tree < n_trees; tree += gridDim.y) {
    const long long leaf =
        walk(matrix, row, (const longlong2*)links + roots[tree], sets + set_roots[tree]);
    const double* own = values + ((roots[tree] + tree) / 2 + leaf) * width;
    first += own[0];
    for (long long at = 1; at < width; ++at) raw[at * n_rows] += own[at];
  }
  raw[0] = first;
}

// One thread a tree and row. Overwrites `leaves` [trees, rows].
extern "C" __global__ void find_leaves(const void* X, long long itemsize, long long row_stride,
                                       long long column_stride, long long n_rows, const void* links,
                                       const long long* roots, const long long* sets,
                                       const long long* set_roots, long long n_trees, int* leaves) {
  const Matrix matrix = {X, itemsize, row_stride, column_stride};
  const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= n_trees * n_rows) return;
  const long long tree = at / n_rows;
  leaves[at] =
      walk(matrix, at % n_rows, (const longlong2*)links + roots[tree], sets + set_roots[tree]);
}
