// Threads stride over `raw` and `leaves`, both [trees * rows].
extern "C" __global__ void add_leaves(double* __restrict__ raw, const void* __restrict__ leaves,
                                      long long leaf_bytes, const double* __restrict__ values,
                                      long long size) {
  const long long stride = (long long)gridDim.x * blockDim.x;
#pragma unroll 4
  for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < size; at += stride) {
    raw[at] += values[load_leaf(leaves, leaf_bytes, at)];
  }
}
