// Steps that all the threads of a block take together. A block of one warp needs no barriers.

constexpr long long LARGEST = 0x7fffffffffffffffLL;

__device__ inline int warp_in_block() { return threadIdx.x / 32; }
__device__ inline int n_warps() { return blockDim.x / 32; }

// Hands lane i the value of warp i, or `otherwise` if there is no such warp.
__device__ inline long long gather_warps(long long own, long long otherwise) {
  __shared__ long long by_warp[32];
  if (lane_id() == 0) by_warp[warp_in_block()] = own;
  __syncthreads();
  const long long gathered = lane_id() < n_warps() ? by_warp[lane_id()] : otherwise;
  __syncthreads();
  return gathered;
}

__device__ inline long long block_max(long long value) {
  value = warp_max(value);
  return n_warps() == 1 ? value : warp_max(gather_warps(value, value));
}

__device__ inline long long block_min(long long value) { return -block_max(-value); }

__device__ inline long long block_sum(long long value) {
  value = warp_sum(value);
  return n_warps() == 1 ? value : warp_sum(gather_warps(value, 0));
}

// The least and greatest of the floats that the block's threads have shown it. None is NaN.
struct Range {
  double least = INFINITE, greatest = -INFINITE;

  __device__ void show(double value) {
    least = value < least ? value : least, greatest = value > greatest ? value : greatest;
  }

  __device__ Range over_block() const {
    const auto key_of = [](double value) {
      return sort_key(__double_as_longlong(value), __double_as_longlong(INFINITE), LARGEST);
    };
    return {value_of_key(block_min(key_of(least))), value_of_key(block_max(key_of(greatest)))};
  }
};

// The sum over this thread, those below it, and all earlier calls with the same `carry`.
// Only thread 0 touches the carry.
__device__ inline long long running_sum(long long value, long long* carry) {
  long long sum = warp_prefix_sum(threadIdx.x == 0 ? value + *carry : value);
  long long total = __shfl_sync(ALL_LANES, sum, 31);
  if (n_warps() > 1) {
    const long long own = gather_warps(total, 0), through = warp_prefix_sum(own);
    sum += __shfl_sync(ALL_LANES, through - own, warp_in_block());
    total = __shfl_sync(ALL_LANES, through, 31);
  }
  if (threadIdx.x == 0) *carry = total;
  return sum;
}

__device__ inline void clear_words(unsigned* words, int n_words) {
  for (int at = threadIdx.x; at < n_words; at += blockDim.x) words[at] = 0;
  __syncthreads();
}
