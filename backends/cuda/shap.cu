// A warp takes 32 rows through one tree, depth first, so its threads never part ways. Lane q also
// does the divisions of point q for all of them. See formulas/shap.py.

// Unrolled, so that arrays by point stay in registers. ROOM is at least n_points.
#define FOR_POINTS _Pragma("unroll") for (int point = 0; point < ROOM; ++point) if (point < n_points)

// What a thread keeps of a split while it is below it. A warp's words are interleaved.
struct Frame {
  double* words;
  int n_points;

  __device__ double& agrees(int side) const { return words[side * 32]; }
  __device__ double& pull() const { return words[2 * 32]; }
  __device__ double& reach(int point) const { return words[(3 + point) * 32]; }
  __device__ double& left_mean(int point) const { return words[(3 + n_points + point) * 32]; }
  __device__ double& lever(int point) const { return words[(3 + 2 * n_points + point) * 32]; }
};

// A row's totals for one output. A lane past the last row has none.
struct Cells {
  long long* first;
  long long stride;

  __device__ void add(long long cell, long long amount) const {
    if (first) add_global(first + cell * stride, amount);
  }
};

struct Walk {
  const long long *thresholds, *sets;
  const int *tests, *players, *depths, *parents, *earlier, *children;
  const double *shares, *priors, *weights;
  long long n_players, n_rows;
  int n_points, frame_words;
  bool pairs;
  double own_point;
  double* stack;

  __device__ Frame frame(int split) const {
    return {stack + (long long)depths[split] * frame_words * 32, n_points};
  }

  // `row` points to the row's first column.
  __device__ void credit_tree(int split, const double* row, const double* values,
                              Cells cells) const {
    // Reaches go down to a child, and means come back from one.
    double reaches[ROOM] = {}, means[ROOM] = {};
    FOR_POINTS reaches[point] = weights[point];
    for (int back_from = -1; split >= 0;) {
      const Frame own = frame(split);
      const int left = children[2 * split], right = children[2 * split + 1];
      const double share = shares[split], prior = priors[split];
      const double presences = presence_at(own_point, prior);
      const double pull = back_from < 0 ? enter(split, row, reaches) : own.pull();
      if (back_from >= 0) FOR_POINTS reaches[point] = own.reach(point);

      const int next = back_from < 0 && left >= 0 ? 0 : back_from < 1 && right >= 0 ? 1 : -1;
      const double slopes = next < 0 || pairs ? slope_at(own_point, prior) : 0.0;
      if (next >= 0) {
        FOR_POINTS {
          const double chance = chance_of_right(share, pull, from_lane(presences, point));
          const double reach = reaches[point];
          reaches[point] = next ? right_reach(reach, chance) : left_reach(reach, chance);
          if (back_from == 0) own.left_mean(point) = means[point];
          if (pairs) own.lever(point) = edge_lever(next, chance, pull, from_lane(slopes, point));
        }
        split = next ? right : left, back_from = -1;
        continue;
      }

      const double left_value = values[max(~left, 0)], right_value = values[max(~right, 0)];
      double total = 0.0, (&terms)[ROOM] = reaches;
      FOR_POINTS {
        const double chance = chance_of_right(share, pull, from_lane(presences, point));
        const double on_left = left < 0    ? left_value
                               : right < 0 ? means[point]
                                           : own.left_mean(point);
        const double on_right = right < 0 ? right_value : means[point];
        terms[point] = split_term(on_left, on_right, reaches[point], from_lane(slopes, point));
        means[point] = split_mean(on_left, on_right, chance);
        total = add_term(total, terms[point]);
      }
      cells.add(players[split] * (pairs ? n_players + 1 : 1), credit(total, pull));
      if (pairs) credit_pairs(split, terms, pull, cells);
      back_from = parents[split] & 1, split = parents[split] >> 1;
    }
  }

  // Returns the row's pull, and fills the frame if the walk will go below the split.
  __device__ double enter(int split, const double* row, const double (&reaches)[ROOM]) const {
    const int missing_left = tests[split] & 1, same = earlier[split];
    const double value = row[(tests[split] >> 1) * n_rows];
    const long long threshold = thresholds[split];
    const long long side = is_set(threshold)
                               ? side_by_set(sets, threshold, level_of(value), missing_left)
                               : value_side(value, __longlong_as_double(threshold), missing_left);
    const double agrees = same < 0 ? 1.0 : frame(same >> 1).agrees(same & 1);
    const double pull = pull_of(agrees, side, shares[split]);
    if (children[2 * split] < 0 && children[2 * split + 1] < 0) return pull;
    const Frame own = frame(split);
    own.agrees(0) = agreement(agrees, side, 0), own.agrees(1) = agreement(agrees, side, 1);
    FOR_POINTS own.reach(point) = reaches[point];
    return own.pull() = pull;
  }

  __device__ void credit_pairs(int split, const double (&terms)[ROOM], double pull,
                               Cells cells) const {
    for (int upper = parents[split] >> 1; upper >= 0; upper = parents[upper] >> 1) {
      if (players[upper] == players[split]) continue;
      const Frame above = frame(upper);
      double total = 0.0;
      FOR_POINTS total = add_levered_term(total, terms[point], above.lever(point));
      cells.add(players[upper] * n_players + players[split], credit(total, pull));
    }
  }

  template <class T>
  __device__ static T from_lane(T value, int lane) {
    return __shfl_sync(ALL_LANES, value, lane);
  }
};

// Warps take a tree, a place in its leaves and 32 rows at a time, counting them in `n_taken`. Adds
// to `totals` [outputs, cells, rows], and overwrites `stacks` [warps, depth, frame_words, 32].
extern "C" __global__ void credit_players(
    const double* __restrict__ columns, long long n_rows, const long long* __restrict__ thresholds,
    const int* __restrict__ tests, const int* __restrict__ players,
    const double* __restrict__ shares, const double* __restrict__ priors,
    const int* __restrict__ depths, const int* __restrict__ parents,
    const int* __restrict__ earlier, const int* __restrict__ children,
    const double* __restrict__ values, const long long* sets, const long long* starts,
    const long long* first_outputs, long long n_players, long long n_trees, long long width,
    long long n_leaves, const double* rule, long long n_points, long long pairs,
    double* __restrict__ stacks, long long depth, long long frame_words, long long* n_taken,
    long long* totals) {
  const long long warp = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const long long n_groups = (n_rows + 31) / 32, n_cells = n_players * (pairs ? n_players : 1);
  const double own_point = rule[lane_id() % n_points];
  double* stack = stacks + warp * depth * frame_words * 32 + lane_id();
  const Walk walk = {thresholds,    sets,     tests,  players, depths,          parents,
                     earlier,       children, shares, priors,  rule + n_points, n_players,
                     n_rows,        (int)n_points, (int)frame_words, pairs != 0, own_point, stack};
  while (true) {
    const long long item = Walk::from_lane(lane_id() ? 0 : add_global(n_taken, 1), 0);
    if (item >= n_trees * width * n_groups) return;
    const long long row = item % n_groups * 32 + lane_id(), place = item / n_groups % width;
    const long long tree = item / n_groups / width, output = first_outputs[tree] + place;
    const Cells cells = {row < n_rows ? totals + output * n_cells * n_rows + row : nullptr, n_rows};
    if (starts[tree] == starts[tree + 1]) continue;
    walk.credit_tree(starts[tree], columns + min(row, n_rows - 1), values + place * n_leaves, cells);
  }
}
