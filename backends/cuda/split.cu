// Two launches find the best splits. In each, a warp works alone on one item.
// They leave the bins of categorical features to level_bins.cu.

constexpr int CODES_PER_LANE = MAX_CODES / 32;

__device__ inline long long warp_id() {
  return ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
}

__device__ inline long long slot_of(const long long* nodes, long long first_node, long long paired,
                                    long long first_slot, long long id) {
  const long long job = (id - first_node) >> paired;
  if (id == built_node(nodes, first_node, paired, job)) return first_slot + job;
  return nodes[nodes[id * N_FIELDS + PARENT] * N_FIELDS + SLOT];
}

// Subtracts the `built` sibling's words from the parent's, with `n_threads` working together.
__device__ inline void subtract_sibling(long long* words, const long long* built, int n_words,
                                        int thread, int n_threads) {
  if (words == built) return;
#pragma unroll 4
  for (int i = thread; i < n_words; i += n_threads) words[i] -= built[i];
}

// A feature's bins [n_codes, n_statistics], with `gap` unused words after each lane's codes.
struct FeatureBins {
  const long long* words;
  int n_codes, n_statistics, gap;

  __device__ long long operator()(int code, int statistic) const {
    return words[code * n_statistics + code / CODES_PER_LANE * gap + statistic];
  }
};

constexpr int STAGED_WORDS = 3 * MAX_CODES + 32;

// As subtract_sibling, for one warp, and copies the result to shared memory. Lanes that scan codes
// of their own would each read a different cache line; there the gaps put them in different banks.
template <int N_STATISTICS>
__device__ inline FeatureBins stage_bins(long long* words, const long long* built, int n_codes,
                                         long long* staged) {
  constexpr int LANE_WORDS = CODES_PER_LANE * N_STATISTICS;
  long long values[LANE_WORDS];
#pragma unroll
  for (int i = 0; i < LANE_WORDS; ++i) {
    const int at = 32 * i + lane_id();
    values[i] = at < n_codes * N_STATISTICS ? words[at] : 0;
    if (at < n_codes * N_STATISTICS && words != built) values[i] -= built[at];
  }
#pragma unroll
  for (int i = 0; i < LANE_WORDS; ++i) {
    const int at = 32 * i + lane_id();
    if (at >= n_codes * N_STATISTICS) break;
    if (words != built) words[at] = values[i];
    staged[at + at / LANE_WORDS] = values[i];
  }
  __syncwarp();
  return {staged, n_codes, N_STATISTICS, 1};
}

struct Candidate {
  long long gain;
  int code, following, missing_left;  // following == code if no later code is occupied
};

// How many of a feature's cuts are drawn, or 0 for all.
struct CutDraws {
  int n_draws;
  long long priority;

  // The last cut, which sets missing values apart, always is.
  __device__ bool takes(int cut, int n_cuts) const {
    bool is_drawn = n_draws == 0 || cut == n_cuts;
    for (int draw = 0; draw < n_draws; ++draw)
      is_drawn |= drawn_cut(draw, n_draws, n_cuts, priority) == cut;
    return is_drawn;
  }
};

__device__ inline CutDraws draws_of(const double* limits, long long key, long long feature) {
  return {(int)limits[N_CUTS], feature_priority(key, feature)};
}

// The best split of one feature, the same in every lane. Without LOCATE, only the gain is set.
template <bool LOCATE, bool CONFINED>
__device__ inline Candidate scan_bins(FeatureBins bins, const double* limits, Fence fence,
                                      CutDraws draws) {
  const int first = lane_id() * CODES_PER_LANE, at[3] = {0, 1, bins.n_statistics - 1};
  long long own[CODES_PER_LANE][3], left[3], total[3], missing[3];
#pragma unroll
  for (int s = 0; s < 3; ++s) {
    long long sum = 0;
#pragma unroll
    for (int i = 0; i < CODES_PER_LANE; ++i) {
      const bool is_value = first + i != MISSING_CODE && first + i < bins.n_codes;
      own[i][s] = is_value ? bins(first + i, at[s]) : 0;
      sum += own[i][s];
    }
    missing[s] = bins(MISSING_CODE, at[s]);
    left[s] = warp_prefix_sum(sum) - sum;
    total[s] = __shfl_sync(ALL_LANES, left[s] + sum, 31) + missing[s];
  }

  int cut = 0, n_cuts = 0;
  if (draws.n_draws) {
    long long n_own = 0;
#pragma unroll
    for (int i = 0; i < CODES_PER_LANE; ++i) n_own += own[i][1] != 0;
    cut = warp_prefix_sum(n_own) - n_own, n_cuts = warp_sum(n_own) - 1;
  }

  const double l2 = limits[L2];
  const long long min_leaf = limits[MIN_LEAF], min_split = limits[MIN_SPLIT];
  const long long min_hessian = limits[MIN_WEIGHT];
  Candidate best = {NO_GAIN, 0, 0, 0};
#pragma unroll
  for (int i = 0; i < CODES_PER_LANE; ++i) {
    if (own[i][1] == 0) continue;
#pragma unroll
    for (int s = 0; s < 3; ++s) left[s] += own[i][s];
    if (!draws.takes(cut++, n_cuts)) continue;
    for (int side = 0; side <= (missing[1] > 0); ++side) {
      const long long sums[3] = {left[0] + side * missing[0], left[1] + side * missing[1],
                                 left[2] + side * missing[2]};
      const long long sign = sign_of_cut(fence.sign, left[1], total[1] - missing[1]);
      const long long gain =
          CONFINED
              ? confined_gain(sums[0], sums[1], sums[2], total[0], total[1], total[2], l2, min_leaf,
                              min_split, min_hessian, fence.l1, fence.lower, fence.upper, sign)
              : split_gain(sums[0], sums[1], sums[2], total[0], total[1], total[2], l2, min_leaf,
                           min_split, min_hessian);
      const int missing_left = missing[1] > 0 ? side : left_is_heavier(left[1], total[1]);
      if (gain > best.gain) best = {gain, first + i, 0, missing_left};
    }
  }

  const long long gain = warp_max(best.gain);
  if (!LOCATE) return {gain, 0, 0, 0};
  const int winner = __ffs(__ballot_sync(ALL_LANES, best.gain == gain)) - 1;
  const int code = __shfl_sync(ALL_LANES, best.code, winner);
  int following = MAX_CODES;
#pragma unroll
  for (int i = CODES_PER_LANE - 1; i >= 0; --i) {
    if (own[i][1] > 0 && first + i > code) following = first + i;
  }
  following = warp_min(following);
  return {gain, code, following == MAX_CODES ? code : following,
          __shfl_sync(ALL_LANES, best.missing_left, winner)};
}

template <bool LOCATE>
__device__ inline Candidate scan_feature(FeatureBins bins, const double* limits, Fence fence,
                                         CutDraws draws = {}) {
  return fence.confines ? scan_bins<LOCATE, true>(bins, limits, fence, draws)
                        : scan_bins<LOCATE, false>(bins, limits, fence, draws);
}

// The bound between the sides of a split, the same in every lane.
__device__ inline double find_middle(FeatureBins bins, Candidate split, double l2, Fence fence) {
  long long left[2] = {}, total[2] = {};
  for (int code = lane_id(); code < bins.n_codes; code += 32) {
    const bool goes_left = !code_side(code, split.code, split.missing_left);
    for (int s = 0; s < 2; ++s) {
      total[s] += bins(code, s);
      left[s] += goes_left * bins(code, s);
    }
  }
  for (int s = 0; s < 2; ++s) left[s] = warp_sum(left[s]), total[s] = warp_sum(total[s]);
  return middle_of_sums(left[0], total[0], left[1], total[1], l2, fence.l1, fence.lower,
                        fence.upper);
}

// Writes the least and greatest target in the bag that it meets in one part of a node's rows.
// It stops once they differ, which is nearly always at once.
__device__ inline void probe_targets(const double* targets, const long long* planes,
                                     long long n_planes, long long packed, long long n_rows,
                                     const long long* node, const int* rows, long long part,
                                     long long n_parts, double* range) {
  const long long* hessians = planes + (node[TREE] * n_planes + !packed) * n_rows;
  const Members members(rows, node, n_rows, node[BEGIN]);
  const long long size = node[END] - node[BEGIN];
  double least = INFINITE, greatest = -INFINITE;
  for (long long first = part * 32; first < size && !(least < greatest);
       first += 32 * n_parts) {
    const int row = first + lane_id() < size ? members[first + lane_id()] : -1;
    if (row >= 0 && hessians[row] != 0) {
      const double target = targets[node[TREE] * n_rows + row];
      least = target < least ? target : least;
      greatest = target > greatest ? target : greatest;
    }
    least = warp_min(least), greatest = warp_max(greatest);
  }
  if (lane_id() < 2) range[lane_id()] = lane_id() ? greatest : least;
}

// One warp a node and feature: derives the node's bins if they were not built, and writes their
// best gain to `gains` [nodes, features]. Further warps fill in `ranges` [nodes, parts, 2].
extern "C" __global__ void __launch_bounds__(128)
    scan_features(long long* histograms, long long n_bins, long long n_statistics,
                  const long long* offsets, const unsigned char* categorical, long long n_features,
                  const long long* nodes, const double* limits, const long long* traits,
                  const long long* paths, long long n_words, long long confines, long long closes,
                  long long first_node, long long n_nodes, long long paired, long long first_slot,
                  long long* gains, void* ranges, long long n_parts, const double* targets,
                  const long long* planes, long long packed, long long n_rows, const int* rows) {
  __shared__ long long staged[4][STAGED_WORDS];
  if (const long long probe = warp_id() - n_nodes * n_features; probe >= 0) {
    if (probe >= n_nodes * n_parts) return;
    return probe_targets(targets, planes, n_statistics - packed, packed, n_rows,
                         nodes + (first_node + probe / n_parts) * N_FIELDS, rows, probe % n_parts,
                         n_parts, (double*)ranges + 2 * probe);
  }
  const long long index = warp_id() / n_features, feature = warp_id() % n_features;
  const long long id = first_node + index;
  if (size_of(nodes, id) == 0) return;
  const int n_codes = offsets[feature + 1] - offsets[feature];
  const long long slot = slot_of(nodes, first_node, paired, first_slot, id);
  long long* own = histograms + slot * n_bins * n_statistics;
  const long long* built = histograms + (first_slot + (index >> paired)) * n_bins * n_statistics;
  if (HAS_LEVELS && feature == 0) {  // the spread, if there is one, follows the last feature
    const long long start = offsets[n_features] * n_statistics;
    subtract_sibling(own + start, built + start, n_bins * n_statistics - start, lane_id(), 32);
  }
  const Constraints rules = {traits, paths, n_features, n_words, confines, closes};
  const long long tree = nodes[id * N_FIELDS + TREE];
  if ((HAS_LEVELS && categorical[feature]) || !rules.is_open(id, tree, feature)) return;
  own += offsets[feature] * n_statistics, built += offsets[feature] * n_statistics;
  const FeatureBins bins = n_statistics == 2
                               ? stage_bins<2>(own, built, n_codes, staged[threadIdx.x / 32])
                               : stage_bins<3>(own, built, n_codes, staged[threadIdx.x / 32]);
  const double* own_limits = limits + N_LIMITS * tree;
  const Fence fence = rules.fence(id, feature, own_limits);
  const CutDraws draws = draws_of(own_limits, nodes[id * N_FIELDS + KEY], feature);
  const long long gain = scan_feature<false>(bins, own_limits, fence, draws).gain;
  if (lane_id() == 0) gains[warp_id()] = gain;
}

__device__ inline bool is_impure(const double* ranges, long long n_parts) {
  double least = INFINITE, greatest = -INFINITE;
#pragma unroll 8
  for (int part = lane_id(); part < n_parts; part += 32) {
    least = ranges[2 * part] < least ? ranges[2 * part] : least;
    greatest = ranges[2 * part + 1] > greatest ? ranges[2 * part + 1] : greatest;
  }
  return warp_min(least) < warp_max(greatest);
}

// The best of the drawn features, or -1 if no feature has a split.
template <class IsOpen>
__device__ inline int choose_feature(const long long* gains, int n_features, int n_drawn,
                                     long long key, IsOpen is_open) {
  long long last_drawn = KEY_RANGE;
  if (n_drawn < n_features) {
    last_drawn = 0;  // becomes the n_drawn-th lowest priority, bit by bit
    for (long long bit = KEY_RANGE / 2; bit > 0; bit /= 2) {
      int n_below = 0;
      for (int f = lane_id(); f < n_features; f += 32) {
        n_below += feature_priority(key, f) < last_drawn + bit && is_open(f);
      }
      if (warp_sum(n_below) < n_drawn) last_drawn += bit;
    }
    long long first_usable = KEY_RANGE;
    for (int f = lane_id(); f < n_features; f += 32) {
      if (is_open(f) && gains[f] != NO_GAIN)
        first_usable = min(first_usable, feature_priority(key, f));
    }
    last_drawn = max(last_drawn, warp_min(first_usable));
  }
  long long gain = NO_GAIN, priority = KEY_RANGE;
  int feature = -1;
#pragma unroll 8
  for (int f = lane_id(); f < n_features; f += 32) {
    const long long own = feature_priority(key, f), own_gain = is_open(f) ? gains[f] : NO_GAIN;
    const bool is_better = (own_gain > gain) | ((own_gain == gain) & (own < priority));
    if (is_better & (own <= last_drawn)) gain = own_gain, priority = own, feature = f;
  }
  const long long best = warp_max(gain);
  if (gain != best) priority = KEY_RANGE;
  const long long first = warp_min(priority);
  return warp_max(best != NO_GAIN && priority == first ? feature : -1);
}

// One warp a node: overwrites its fields from SLOT on, and on a monotone feature its path's MIDDLE.
// store_subsets completes a split on levels.
extern "C" __global__ void __launch_bounds__(128)
    choose_splits(const long long* histograms, long long n_bins, long long n_statistics,
                  const long long* offsets, const unsigned char* categorical, long long n_features,
                  long long* nodes, const double* limits, const long long* traits, long long* paths,
                  long long n_words, long long confines, long long closes, long long first_node,
                  long long n_nodes, long long paired, long long first_slot, const long long* gains,
                  const void* ranges, long long n_parts, long long n_drawn, const double* lowest,
                  const double* highest) {
  if (warp_id() >= n_nodes) return;
  const long long id = first_node + warp_id();
  long long* node = nodes + id * N_FIELDS;
  const bool is_busy = size_of(nodes, id) > 0;
  const long long slot = is_busy ? slot_of(nodes, first_node, paired, first_slot, id) : 0;
  const Constraints rules = {traits, paths, n_features, n_words, confines, closes};
  const auto is_open = [&](int f) { return rules.is_open(id, node[TREE], f); };
  int feature = -1, cut = 0;
  if (is_impure((const double*)ranges + 2 * n_parts * warp_id(), n_parts)) {
    feature =
        choose_feature(gains + n_features * warp_id(), n_features, n_drawn, node[KEY], is_open);
  }

  Candidate best = {NO_GAIN, 0, 0, 0};
  double threshold = 0;
  if (HAS_LEVELS && feature >= 0 && categorical[feature]) {
    best.gain = gains[n_features * warp_id() + feature];
  } else if (feature >= 0) {
    const FeatureBins bins = {histograms + (slot * n_bins + offsets[feature]) * n_statistics,
                              (int)(offsets[feature + 1] - offsets[feature]), (int)n_statistics};
    limits += N_LIMITS * node[TREE];
    const Fence fence = rules.fence(id, feature, limits);
    const CutDraws draws = draws_of(limits, node[KEY], feature);
    best = scan_feature<true>(bins, limits, fence, draws);
    if (fence.sign != 0) {
      const double middle = find_middle(bins, best, limits[L2], fence);
      if (lane_id() == 0)
        paths[id * (PATH_GROUPS + n_words) + MIDDLE] = __double_as_longlong(middle);
    }
    lowest += (long long)feature * MAX_CODES, highest += (long long)feature * MAX_CODES;
    threshold = best.following == best.code ? INFINITE
                                            : midpoint(highest[best.code], lowest[best.following]);
#pragma unroll
    for (int i = 0; i < CODES_PER_LANE; ++i) cut += lowest[32 * i + lane_id()] <= threshold;
    cut = warp_sum(cut);
    if (highest[cut] > threshold) threshold = highest[cut];
  }
  if (lane_id() == 0) {
    node[SLOT] = slot, node[GAIN] = best.gain, node[FEATURE] = max(feature, 0), node[CUT] = cut;
    node[MISSING_LEFT] = best.missing_left, node[THRESHOLD] = __double_as_longlong(threshold);
  }
}
