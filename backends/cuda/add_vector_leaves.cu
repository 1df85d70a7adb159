// Threads stride over the rows (x) of one output (y). `values` is [outputs, leaves].
extern "C" __global__ void add_vector_leaves(double* __restrict__ raw, long long n_rows,
                                             const void* __restrict__ leaves, long long leaf_bytes,
                                             const double* __restrict__ values,
                                             long long n_leaves) {
  raw += blockIdx.y * n_rows, values += blockIdx.y * n_leaves;
  const long long stride = (long long)gridDim.x * blockDim.x;
#pragma unroll 4
  for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < n_rows; at += stride) {
    raw[at] += values[load_leaf(leaves, leaf_bytes, at)];
  }
}
