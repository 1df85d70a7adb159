// A block sums one plane (z) over a tile of up to 32 bundles (y) and a share of the rows (x).
//
// Shared memory is two arrays [code][32] of 32-bit words: the halves of a plane's value. A thread
// loads four codes of a row and adds them in an order that depends on its lane, so that a warp
// always touches 32 different banks, however skewed the codes. A tile of fewer than 32 bundles
// is repeated across the banks.

constexpr int HALF_WORDS = MAX_CODES * 32;
constexpr int ROWS_IN_FLIGHT = 8;
constexpr int FLUSH_COST = 1024;  // in rows
constexpr int LEAST_SHARE = 2048;

// The bundles of a tile that are summed. If those with an open feature fit a narrower tile, a
// thread *picks* its four codes one by one, and a warp takes that many more rows at once.
struct Picks {
  unsigned open;  // a bit for each bundle
  int width;      // of the tile that they make: 4, 8, 16 or 32

  // Where in the whole tile this one's column lies, or -1 past the last.
  __device__ int operator[](int column) const {
    unsigned rest = open;
    for (int i = 0; i < column; ++i) rest &= rest - 1;
    return __ffs(rest) - 1;
  }
};

template <class Form>
__device__ inline void add_rows(unsigned* words, const unsigned* tile, int row_words, Picks picks,
                                const long long* plane, Members members, int size) {
  const int tile_words = picks.width / 4, lane = lane_id();
  const int step = blockDim.x / tile_words;
  int bytes[4] = {};
#pragma unroll
  for (int i = 0; Form::PICKED && i < 4; ++i) bytes[i] = max(picks[lane % tile_words * 4 + i], 0);
  const auto codes_of = [&](long long row) {
    if (!Form::PICKED) return tile[row * row_words + lane % tile_words];
    const unsigned char* own = (const unsigned char*)(tile + row * row_words);
    return own[bytes[0]] | own[bytes[1]] << 8 | own[bytes[2]] << 16 | (unsigned)own[bytes[3]] << 24;
  };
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
      codes[i] = rows[i] < 0 ? 0 : codes_of(rows[i]);
      values[i] = rows[i] < 0 ? 0 : plane[rows[i]];
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
      if (values[i] == 0) continue;
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        const int byte = (turn + lane / 8) % 4;
        unsigned* low = words + (codes[i] >> 8 * byte & 255) * 32 + lane % 8 * 4 + byte;
        if (Form::PACKED) {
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
template <class Form>
__device__ inline void flush(const unsigned* words, Bundling bundling, Picks picks, long long* bins,
                             int n_statistics, int statistic) {
  const int half = threadIdx.x % 2, column = threadIdx.x / 4 % 32;
  const int repeated = column & (picks.width - 1);
  const int at = Form::PICKED ? picks[repeated] : repeated;
  const int bundle = blockIdx.y * 32 + at;
  if (at < 0 || bundle >= bundling.n_bundles || (half && !Form::PACKED)) return;
  const int first = bundling.bundles[bundle], stop = bundling.bundles[bundle + 1];
  for (int digit = first; digit < stop; ++digit) {
    const long long* offsets = bundling.offsets + bundling.digits[2 * digit];
    const unsigned place = bundling.digits[2 * digit + 1], n_codes = offsets[1] - offsets[0];
    long long* target = bins + offsets[0] * n_statistics + statistic + half;
    for (unsigned cell = threadIdx.x / 128 * 2 + threadIdx.x / 2 % 2; cell < MAX_CODES;
         cell += blockDim.x / 64) {
      const unsigned* low = words + cell * 32 + column;
      long long sum = half ? (long long)low[0] : (long long)(int)low[HALF_WORDS];
      if (!Form::PACKED) sum = join_halves(low[0], low[HALF_WORDS]);
      if (sum == 0) continue;
      unsigned code = cell;
      if (stop - first > 1) code = cell / place % n_codes;
      add_global(target + code * n_statistics, sum);
    }
  }
}

// The same in every warp.
__device__ inline Picks open_bundles(Constraints rules, Bundling bundling, long long id,
                                     long long tree) {
  const int bundle = blockIdx.y * 32 + lane_id();
  bool has_open = false;
  if (bundle < bundling.n_bundles) {
    for (int digit = bundling.bundles[bundle]; digit < bundling.bundles[bundle + 1]; ++digit) {
      has_open |= rules.is_open(id, tree, bundling.digits[2 * digit]);
    }
  }
  Picks picks = {__ballot_sync(ALL_LANES, has_open), 4};
  while (picks.width < __popc(picks.open)) picks.width *= 2;
  return picks;
}

template <bool IS_PACKED, bool IS_PICKED>
struct Form {
  static constexpr bool PACKED = IS_PACKED, PICKED = IS_PICKED;
};

// Makes two flags known while `run` is compiled.
template <class Run>
__device__ inline void in_form(bool packed, bool picked, Run run) {
  if (picked) return packed ? run(Form<true, true>()) : run(Form<false, true>());
  return packed ? run(Form<true, false>()) : run(Form<false, false>());
}

template <bool CLOSES>
__device__ inline void sum_tile(unsigned* shared_words, Constraints rules, Bundling bundling,
                                const void* by_row, long long width, long long n_rows,
                                long long n_bins, const long long* planes, long long packed,
                                const long long* nodes, const int* rows, long long first_node,
                                long long n_jobs, long long paired, long long* histograms) {
  const int n_statistics = gridDim.z + packed;
  const bool is_packed = packed && blockIdx.z == 0;
  const unsigned* tile = (const unsigned*)by_row + blockIdx.y * 8;
  const Picks whole = {ALL_LANES, (int)min(width, 32LL)};

  const auto node_of = [&](long long job) { return built_node(nodes, first_node, paired, job); };
  const auto visit = [&](long long job, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    const Picks picks = CLOSES ? open_bundles(rules, bundling, id, node[TREE]) : whole;
    if (picks.open == 0) return;
    const bool is_picked = CLOSES && picks.width < whole.width;
    const long long* plane = planes + (node[TREE] * gridDim.z + blockIdx.z) * n_rows;
    long long* target = histograms + job * n_bins * n_statistics;
    const long long n_parts = (end - begin + PACKED_ROWS - 1) / PACKED_ROWS;
    for (const int part = (end - begin + n_parts - 1) / n_parts; begin < end; begin += part) {
      for (int i = threadIdx.x; i < 2 * HALF_WORDS; i += blockDim.x) shared_words[i] = 0;
      __syncthreads();
      const Members members(rows, node, n_rows, begin);
      const int size = min((long long)part, end - begin);
      const int statistic = is_packed ? 0 : blockIdx.z + packed;
      in_form(is_packed, is_picked, [&](auto form) {
        add_rows<decltype(form)>(shared_words, tile, width / 4, picks, plane, members, size);
      });
      __syncthreads();
      in_form(is_packed, is_picked, [&](auto form) {
        flush<decltype(form)>(shared_words, bundling, picks, target, n_statistics, statistic);
      });
      __syncthreads();
    }
  };
  for_each_piece(nodes, n_jobs, FLUSH_COST, LEAST_SHARE, node_of, visit);
}

// Adds to `histograms` [jobs, bins, statistics], which the caller has zeroed.
extern "C" __global__ void __launch_bounds__(1024)
    histogram(const void* by_row, long long width, long long n_rows, long long n_bundles,
              const long long* bundles, const long long* digits, long long n_bins,
              const long long* offsets, const long long* planes, long long packed,
              const long long* nodes, const int* rows, long long first_node, long long n_jobs,
              long long paired, long long* histograms) {
  extern __shared__ unsigned shared_words[];
  sum_tile<false>(shared_words, {}, {n_bundles, bundles, digits, offsets}, by_row, width, n_rows,
                  n_bins, planes, packed, nodes, rows, first_node, n_jobs, paired, histograms);
}
