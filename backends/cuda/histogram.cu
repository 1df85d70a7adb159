// A block sums one plane (z) over a tile of up to 32 bundles (y) and a share of the rows (x).
//
// Shared memory is two arrays [code][32] of 32-bit words: the halves of a plane's value. A thread
// loads four codes of a row and adds them in an order that depends on its lane, so that a warp
// always touches 32 different banks, however skewed the codes. A tile of fewer than 32 bundles
// is repeated across the banks.

constexpr int HALF_WORDS = MAX_CODES * 32;
constexpr int ROWS_IN_FLIGHT = 8;
constexpr int FLUSH_COST = 1024;  // in rows

template <bool PACKED>
__device__ inline void add_rows(unsigned* words, const unsigned* tile, int row_words,
                                const long long* plane, Members members, int size) {
  const int tile_words = min(row_words, 8), lane = lane_id();
  const int step = blockDim.x / tile_words;
  tile += lane % tile_words;
  for (int first = threadIdx.x / tile_words; first < size; first += step * ROWS_IN_FLIGHT) {
    int rows[ROWS_IN_FLIGHT];
    unsigned codes[ROWS_IN_FLIGHT];
    long long values[ROWS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      rows[i] = first + i * step < size ? members[first + i * step] : -1;
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      codes[i] = rows[i] < 0 ? 0 : tile[(long long)rows[i] * row_words];
      values[i] = rows[i] < 0 ? 0 : plane[rows[i]];
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      if (values[i] == 0) continue;
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        const int byte = (turn + lane / 8) % 4;
        unsigned* low = words + (codes[i] >> 8 * byte & 255) * 32 + lane % 8 * 4 + byte;
        if (PACKED) {
          atomicAdd(low, (unsigned)values[i]);
          atomicAdd(low + HALF_WORDS, (unsigned)(values[i] >> 32));
        } else {
          add_shared(low, low + HALF_WORDS, values[i]);
        }
      }
    }
  }
}

struct Bundling {
  long long n_bundles;
  const long long *bundles, *digits, *offsets;
};

// Adds each cell to a bin of every feature in its bundle. Four neighbouring threads take the halves
// of two neighbouring cells, which mostly land in one 32-byte sector.
template <bool PACKED>
__device__ inline void flush(const unsigned* words, Bundling bundling, int width, long long* bins,
                             int n_statistics, int statistic) {
  const int half = threadIdx.x % 2, column = threadIdx.x / 4 % 32;
  const int bundle = blockIdx.y * 32 + column % min(width, 32);
  if (bundle >= bundling.n_bundles || (half && !PACKED)) return;
  for (int digit = bundling.bundles[bundle]; digit < bundling.bundles[bundle + 1]; ++digit) {
    const long long* offsets = bundling.offsets + bundling.digits[2 * digit];
    const unsigned place = bundling.digits[2 * digit + 1], n_codes = offsets[1] - offsets[0];
    long long* target = bins + offsets[0] * n_statistics + statistic + half;
    for (unsigned cell = threadIdx.x / 128 * 2 + threadIdx.x / 2 % 2; cell < MAX_CODES;
         cell += blockDim.x / 64) {
      const unsigned* low = words + cell * 32 + column;
      long long sum = half ? (long long)low[0] : (long long)(int)low[HALF_WORDS];
      if (!PACKED) sum = join_halves(low[0], low[HALF_WORDS]);
      if (sum != 0) add_global(target + cell / place % n_codes * n_statistics, sum);
    }
  }
}

// Adds to `histograms` [jobs, bins, statistics], which the caller has zeroed.
extern "C" __global__ void __launch_bounds__(1024)
    histogram(const void* by_row, long long width, long long n_rows, long long n_bundles,
              const long long* bundles, const long long* digits, long long n_bins,
              const long long* offsets, const long long* planes, long long packed,
              const long long* nodes, const int* rows, long long first_node, long long n_jobs,
              long long paired, long long* histograms) {
  extern __shared__ unsigned shared_words[];
  const int n_statistics = gridDim.z + packed;
  const bool is_packed = packed && blockIdx.z == 0;
  const unsigned* tile = (const unsigned*)by_row + blockIdx.y * 8;
  const Bundling bundling = {n_bundles, bundles, digits, offsets};

  const auto node_of = [&](long long job) { return built_node(nodes, first_node, paired, job); };
  const auto visit = [&](long long job, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    const long long* plane = planes + (node[TREE] * gridDim.z + blockIdx.z) * n_rows;
    long long* target = histograms + job * n_bins * n_statistics;
    const long long n_parts = (end - begin + PACKED_ROWS - 1) / PACKED_ROWS;
    for (const int part = (end - begin + n_parts - 1) / n_parts; begin < end; begin += part) {
      for (int i = threadIdx.x; i < 2 * HALF_WORDS; i += blockDim.x) shared_words[i] = 0;
      __syncthreads();
      const Members members(rows, node, n_rows, begin);
      const int size = min((long long)part, end - begin);
      if (is_packed) {
        add_rows<true>(shared_words, tile, width / 4, plane, members, size);
      } else {
        add_rows<false>(shared_words, tile, width / 4, plane, members, size);
      }
      __syncthreads();
      if (is_packed) {
        flush<true>(shared_words, bundling, width, target, n_statistics, 0);
      } else {
        flush<false>(shared_words, bundling, width, target, n_statistics, blockIdx.z + packed);
      }
      __syncthreads();
    }
  };
  for_each_piece(nodes, n_jobs, FLUSH_COST, 2 * FLUSH_COST, node_of, visit);
}
