// Splits on categories from histograms, as in ops/level_bins.py. A block moves a feature's bins to
// their places in shared memory, where its first warp scans them as it would any others.

static_assert(MAX_PLACES < MAX_CODES, "a warp scans the places");

constexpr int POOL_CODE = 0;  // the light levels share a place, as if they had this code

struct PlacingSpace {
  long long placed[MAX_CODES * 3];  // [places, statistics]
  // The heavy levels, in any order, if they are few enough to rank.
  double means[MAX_PLACES];
  int codes[MAX_PLACES], n_listed;
};

// The bins [n_codes, n_statistics] of one node and categorical feature.
struct LevelBins {
  const long long* bins;
  int n_codes, n_statistics;
  PlacingSpace& space;
  int n_levels = 0, n_heavy = 0;
  long long gradient = 0, hessian = 0, pool[3] = {};
  long long limit = 1, striking = 1;  // a level with a hessian and a gradient below these is light
  double pool_mean = 0, least = 0, scale = 0;

  __device__ long long sum(int code, int statistic) const {
    return statistic < n_statistics ? bins[code * n_statistics + statistic] : 0;
  }
  __device__ bool is_level(int code) const { return code != MISSING_CODE && sum(code, 1) > 0; }
  __device__ bool is_heavy(int code) const {
    return is_level(code) &&
           (sum(code, 1) >= limit || max(sum(code, 0), -sum(code, 0)) >= striking);
  }
  __device__ double mean(int code) const { return level_mean(sum(code, 0), sum(code, 1)); }
  __device__ bool has_pool() const { return n_heavy < n_levels; }
  __device__ bool is_ranked() const { return n_heavy + has_pool() <= MAX_PLACES; }
  __device__ int n_places() const { return 1 + min(n_levels, (int)MAX_PLACES); }

  // Sets the fields from `n_levels` on, and overwrites the space.
  __device__ void place(const long long* spread, double unit, long long n_rows) {
#pragma unroll 4
    for (int code = threadIdx.x; code < n_codes; code += blockDim.x) {
      gradient += sum(code, 0), hessian += sum(code, 1), n_levels += is_level(code);
    }
    gradient = block_sum(gradient), hessian = block_sum(hessian), n_levels = block_sum(n_levels);
    if (n_levels > FEW_LEVELS) {
      limit = least_heavy(hessian, spread[1], n_codes, n_rows);
      striking = least_striking(spread[0], spread[1], unit);
    }
    for (int i = threadIdx.x; i < n_places() * n_statistics; i += blockDim.x) {
      space.placed[i] = i < n_statistics ? sum(MISSING_CODE, i) : 0;
    }
    if (threadIdx.x == 0) space.n_listed = 0;
    __syncthreads();
    list_and_pool();
    __syncthreads();
    for_each_heavy([&](int code, int place) {
      add(place, [&](int statistic) { return sum(code, statistic); });
    });
    if (has_pool() && threadIdx.x == blockDim.x - 1) {
      add(pool_place(), [&](int statistic) { return pool[statistic]; });
    }
    __syncthreads();
  }

  __device__ void list_and_pool() {
    Range range;
    for (int code = threadIdx.x, at = 0; code < n_codes; code += blockDim.x) {
      if (is_heavy(code)) {
        const double own = mean(code);
        range.show(own), ++n_heavy;
        if (at < MAX_PLACES) at = atomicAdd(&space.n_listed, 1);
        if (at < MAX_PLACES) space.means[at] = own, space.codes[at] = code;
      } else if (is_level(code)) {
#pragma unroll
        for (int s = 0; s < 3; ++s) pool[s] += sum(code, s);
      }
    }
    n_heavy = block_sum(n_heavy);
    if (has_pool()) {
#pragma unroll
      for (int s = 0; s < 3; ++s) pool[s] = block_sum(pool[s]);
      range.show(pool_mean = level_mean(pool[0], pool[1]));
    }
    if (is_ranked()) return;
    range = range.over_block();
    least = range.least, scale = grid_scale(range.least, range.greatest);
  }

  __device__ int place_of(double own, int code) const {
    if (!is_ranked()) return grid_place(own, least, scale);
    int place = 1 + (has_pool() && comes_before(pool_mean, POOL_CODE, own, code));
    for (int at = 0; at < n_heavy; ++at) {
      place += comes_before(space.means[at], space.codes[at], own, code);
    }
    return place;
  }
  __device__ int pool_place() const { return place_of(pool_mean, POOL_CODE); }

  // Some thread calls visit(code, place) for each heavy level.
  template <class Visit>
  __device__ void for_each_heavy(Visit visit) const {
    for (int at = threadIdx.x; at < (is_ranked() ? n_heavy : n_codes); at += blockDim.x) {
      const int code = is_ranked() ? space.codes[at] : at;
      if (is_heavy(code)) visit(code, place_of(mean(code), code));
    }
  }

  template <class SumOf>
  __device__ void add(int place, SumOf sum_of) const {
    unsigned* halves = (unsigned*)(space.placed + place * n_statistics);
#pragma unroll
    for (int s = 0; s < 3; ++s) {
      if (s < n_statistics) add_shared(halves + 2 * s, halves + 2 * s + 1, sum_of(s));
    }
  }
};

// One block a node and categorical feature at a time: derives the node's bins if they were not
// built, and writes their best gain beyond chance to `gains` [nodes, features]. Blocks of one warp
// take the features whose codes fit a byte, and larger ones the others.
extern "C" __global__ void __launch_bounds__(512)
    scan_levels(long long* histograms, long long n_bins, long long n_statistics,
                const long long* offsets, const unsigned char* categorical, long long n_features,
                const long long* nodes, const double* limits, const long long* traits,
                const long long* paths, long long n_words, long long confines, long long closes,
                long long first_node, long long n_nodes, long long paired, long long first_slot,
                long long n_rows, double unit, long long* gains) {
  __shared__ PlacingSpace space;
  const Constraints rules = {traits, paths, n_features, n_words, confines, closes};
  const auto codes_in = [&](long long feature) { return offsets[feature + 1] - offsets[feature]; };
  const auto scan = [&](long long index, long long feature) {
    const long long id = first_node + index, start = offsets[feature] * n_statistics;
    const long long slot_words = n_bins * n_statistics;
    long long* whole = histograms + slot_of(nodes, first_node, paired, first_slot, id) * slot_words;
    const long long* built = histograms + (first_slot + (index >> paired)) * slot_words;
    const long long* spread = whole + slot_words - n_statistics;
    LevelBins levels = {whole + start, (int)codes_in(feature), (int)n_statistics, space};
    subtract_sibling(whole + start, built + start, levels.n_codes * n_statistics, threadIdx.x,
                     blockDim.x);
    __syncthreads();  // also, the last scan has done with the space
    levels.place(spread, unit, n_rows);
    if (warp_in_block() > 0) return;
    const double* own_limits = limits + N_LIMITS * nodes[id * N_FIELDS + TREE];
    const Fence fence = rules.fence(id, feature, own_limits);
    long long gain =
        scan_feature<false>({space.placed, levels.n_places(), (int)n_statistics}, own_limits, fence)
            .gain;
    if (levels.n_levels > FEW_LEVELS) {
      gain = gain_beyond_chance(gain, levels.n_heavy, levels.gradient, levels.hessian, spread[0],
                                spread[1], unit);
    }
    if (lane_id() == 0) gains[index * n_features + feature] = gain;
  };

  // The host does not know which features are this launch's, so a warp asks of 32 pairs at once.
  for (long long first = blockIdx.x; first < n_nodes * n_features; first += 32LL * gridDim.x) {
    const auto pair_of = [&](long long lane) { return first + lane * gridDim.x; };
    const long long feature = pair_of(lane_id()) / n_nodes,
                    id = first_node + pair_of(lane_id()) % n_nodes;
    const bool is_ours = feature < n_features && categorical[feature] &&
                         (codes_in(feature) > MAX_CODES) == (n_warps() > 1) &&
                         size_of(nodes, id) > 0 &&
                         rules.is_open(id, nodes[id * N_FIELDS + TREE], feature);
    for (unsigned lanes = __ballot_sync(ALL_LANES, is_ours); lanes != 0; lanes &= lanes - 1) {
      const long long pair = pair_of(__ffs(lanes) - 1);
      scan(pair % n_nodes, pair / n_nodes);
    }
  }
}

// One block a node. If it has chosen a categorical feature, overwrites its MISSING_LEFT, its
// THRESHOLD and its set, which has every block of the feature.
extern "C" __global__ void __launch_bounds__(512)
    store_subsets(const long long* histograms, long long n_bins, long long n_statistics,
                  const long long* offsets, const unsigned char* categorical, long long* nodes,
                  const double* limits, const long long* traits, const long long* paths,
                  long long n_words, long long confines, long long closes, long long first_node,
                  long long n_rows, double unit, long long* sets, long long set_words) {
  __shared__ PlacingSpace space;
  const long long id = first_node + blockIdx.x;
  long long* node = nodes + id * N_FIELDS;
  if (node[GAIN] == NO_GAIN || !categorical[node[FEATURE]]) return;
  const long long* whole = histograms + node[SLOT] * n_bins * n_statistics;
  const long long start = offsets[node[FEATURE]], n_codes = offsets[node[FEATURE] + 1] - start;
  const long long n_blocks = (n_codes + BLOCK_MASK) >> BLOCK_BITS;
  long long* words = sets + id * set_words + 1;
  for (long long block = threadIdx.x; block < n_blocks; block += blockDim.x)
    words[block] = block << 32;

  LevelBins levels = {whole + start * n_statistics, (int)n_codes, (int)n_statistics, space};
  levels.place(whole + (n_bins - 1) * n_statistics, unit, n_rows);
  Candidate best = {};
  if (warp_in_block() == 0) {
    const Constraints rules = {traits,  paths,    0,
                               n_words, confines, closes};  // a fence reads tree 0
    limits += N_LIMITS * node[TREE];
    best = scan_feature<true>({space.placed, levels.n_places(), (int)n_statistics}, limits,
                              rules.fence(id, node[FEATURE], limits));
  }
  const int last_left = block_max(best.code), missing_left = block_max(best.missing_left);
  const auto is_member = [&](int place) { return (place > last_left) == missing_left; };
  const auto include = [&](int code) {
    atomicOr((unsigned long long*)words + (code >> BLOCK_BITS), 1ULL << (code & BLOCK_MASK));
  };
  levels.for_each_heavy([&](int code, int place) {
    if (is_member(place)) include(code);
  });
  if (levels.has_pool() && is_member(levels.pool_place())) {
    for (int code = threadIdx.x; code < n_codes; code += blockDim.x) {
      if (levels.is_level(code) && !levels.is_heavy(code)) include(code);
    }
  }
  if (threadIdx.x != 0) return;
  words[-1] = n_blocks, node[MISSING_LEFT] = missing_left,
  node[THRESHOLD] = SET_BITS + id * set_words;
}
