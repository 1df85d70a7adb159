// Ranking. A thread has one position, so a query of any length is spread over the whole GPU.

// A position, and the stretch of its query.
struct Position {
  long long at, query, first, end;
  bool exists;

  // A thread past the last position takes that one, so that it can stay with its warp.
  __device__ Position(const long long* starts, const int* owners, long long n_rows) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    exists = thread < n_rows, at = min(thread, n_rows - 1), query = owners[at];
    first = starts[query], end = starts[query + 1];
  }

  __device__ long long place() const { return at - first; }
};

// The first position from `begin` that fails a test which holds up to some point.
template <class Test>
__device__ inline long long first_failing(long long begin, long long end, Test holds) {
  while (begin < end) {
    const long long middle = (begin + end) / 2;
    if (holds(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

extern "C" __global__ void gather_scores(const long long* starts, const int* owners,
                                         long long n_rows, const int* rows, const double* raw,
                                         double* scores) {
  const Position own(starts, owners, n_rows);
  if (own.exists) scores[own.at] = score_of_key(falling_key(raw[rows[own.at]]));
}

// Sorts each run of `width` places: a row's place in it is the number of rows that come before.
extern "C" __global__ void sort_runs(const long long* starts, const int* owners, long long n_rows,
                                     long long width, const int* rows, const double* scores,
                                     int* sorted_rows, double* sorted_scores) {
  const Position own(starts, owners, n_rows);
  if (!own.exists) return;
  const long long begin = own.at - own.place() % width, end = min(begin + width, own.end);
  const long long key = falling_key(scores[own.at]);
  long long to = begin;
  for (long long other = begin; other < end; ++other) {
    const long long other_key = falling_key(scores[other]);
    to += other_key < key || (other_key == key && other < own.at);
  }
  sorted_rows[to] = rows[own.at], sorted_scores[to] = scores[own.at];
}

// Merges sorted runs of `width` places in pairs: a row looks itself up in the other run.
extern "C" __global__ void merge_runs(const long long* starts, const int* owners, long long n_rows,
                                      long long width, const int* rows, const double* scores,
                                      int* sorted_rows, double* sorted_scores) {
  const Position own(starts, owners, n_rows);
  if (!own.exists) return;
  const long long begin = own.at - own.place() % (2 * width);
  const long long middle = min(begin + width, own.end), end = min(middle + width, own.end);
  const long long key = falling_key(scores[own.at]);
  const bool is_left = own.at < middle;
  const long long passed =
      first_failing(is_left ? middle : begin, is_left ? end : middle, [&](long long other) {
        const long long other_key = falling_key(scores[other]);
        return is_left ? other_key < key : other_key <= key;
      });
  const long long to = own.at + passed - middle;
  sorted_rows[to] = rows[own.at], sorted_scores[to] = scores[own.at];
}

__device__ inline long long first_tied(const Position& own, const double* scores) {
  return first_failing(own.first, own.at,
                       [&](long long at) { return scores[at] > scores[own.at]; });
}

// Adds the gains of rows that tie for a top place at the first of them, in the zeroed `shared`.
extern "C" __global__ void share_gains(const long long* starts, const int* owners, long long n_rows,
                                       const int* rows, const double* scores, const double* gains,
                                       long long n_top, long long* shared) {
  const Position own(starts, owners, n_rows);
  if (!own.exists) return;
  const long long gain = (long long)gains[rows[own.at]], tie = first_tied(own, scores);
  if (gain != 0 && tie - own.first < n_top) add_global(shared + tie, gain);
}

// Adds to the zeroed `totals` [queries].
extern "C" __global__ void discount_gains(const long long* starts, const int* owners,
                                          long long n_rows, const double* scores,
                                          const double* discounts, long long n_top,
                                          const long long* shared, long long* totals) {
  const Position own(starts, owners, n_rows);
  if (!own.exists || own.place() >= n_top) return;
  const long long tie = first_tied(own, scores);
  const long long end = first_failing(own.at + 1, own.end,
                                      [&](long long at) { return scores[at] == scores[own.at]; });
  add_global(totals + own.query, tied_gain(shared[tie], end - tie, discounts[own.place()]));
}

// Writes each position's odds and gain, which its pairs read many times.
extern "C" __global__ void prepare_pairs(const long long* starts, const int* owners,
                                         long long n_rows, const int* rows, const double* scores,
                                         const double* gains, long long n_top, double* own_odds,
                                         double* own_gains) {
  const Position own(starts, owners, n_rows);
  if (!own.exists) return;
  own_odds[own.at] = odds(scores[own.at], scores[own.first + min(own.end - own.first, n_top) / 2]);
  own_gains[own.at] = gains[rows[own.at]];
}

// Pairs each position with the top places above it. It adds to the zeroed `slopes` and
// `curvatures` [positions] and `sizes` [queries]. A warp inside one query adds as one.
extern "C" __global__ void sum_pairs(const long long* starts, const int* owners, long long n_rows,
                                     const double* scores, const double* own_odds,
                                     const double* own_gains, const double* discounts,
                                     long long n_top, long long* slopes, long long* curvatures,
                                     long long* sizes) {
  const Position own(starts, owners, n_rows);
  const bool is_one_query =
      __all_sync(ALL_LANES, own.query == __shfl_sync(ALL_LANES, own.query, 0));
  const auto add_for_query = [&](long long* target, long long value) {
    if (is_one_query) value = warp_sum(value);
    if (value != 0 && (!is_one_query || lane_id() == 0)) add_global(target, value);
  };
  const long long n_upper = own.exists ? min(own.place(), n_top) : 0;
  const long long n_turns = is_one_query ? warp_max(n_upper) : n_upper;
  const double score = scores[own.at], lower_odds = own_odds[own.at], gain = own_gains[own.at];
  const double lower_discount = own.place() < n_top ? discounts[own.place()] : 0.0;
  long long slope = 0, curvature = 0, size = 0;
  for (long long place = 0; place < n_turns; ++place) {
    const long long upper = own.first + place;
    longlong2 terms = {0, 0};
    if (place < n_upper) {
      terms = pair_terms(scores[upper], own_odds[upper], own_gains[upper], discounts[place], score,
                         lower_odds, gain, lower_discount);
    }
    slope += terms.x, curvature += terms.y, size += abs(terms.x);
    add_for_query(slopes + upper, -terms.x);
    add_for_query(curvatures + upper, terms.y);
  }
  add_for_query(sizes + own.query, size);
  if (own.exists) add_global(slopes + own.at, slope), add_global(curvatures + own.at, curvature);
}

extern "C" __global__ void finish_lambdas(const long long* starts, const int* owners,
                                          long long n_rows, const int* rows,
                                          const long long* slopes, const long long* curvatures,
                                          const long long* sizes, const long long* ideal,
                                          double* gradients, double* hessians) {
  const Position own(starts, owners, n_rows);
  if (!own.exists) return;
  const double unit = query_unit(sizes[own.query], ideal[own.query]);
  gradients[rows[own.at]] = in_units(slopes[own.at], unit);
  hessians[rows[own.at]] = in_units(curvatures[own.at], unit);
}
