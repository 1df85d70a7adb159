// A block finds the best split of one node on one feature, and writes the one that is chosen.

// A feature's best split. A random one's code is 1 at its threshold, or 2 for missing.
// That of another split on levels is a place in the order of a column, which is in the choice too.
struct Split {
  long long gain, turn, choice;  // turns order as priorities do; choices are those of Cut
  double drawn_threshold;

  __device__ bool beats(const Split& other) const {
    return gain > other.gain || (gain == other.gain && turn < other.turn);
  }
};
static_assert(sizeof(Split) == 8 * SPLIT_WORDS, "split_rows.py makes room for these");

// A feature's priority, over its place in its tree's list.
__device__ inline long long turn_of(long long key, int place) {
  return feature_priority(key, place) << 30 | place;
}
__device__ inline long long priority_of(long long turn) { return turn >> 30; }
__device__ inline int place_of(long long turn) { return turn & ((1 << 30) - 1); }

struct Feature {
  CodeTable table;
  long long origin;
  const double *lowest, *highest;  // by code
  bool has_levels;

  __device__ int code(int row) const { return table[origin + row]; }
};

struct Workspace {
  Sums sums;
  long long *entries, *spare;
  unsigned* tallies;  // in shared memory: bins, or the counters of a sort
  int n_tallies;
  LevelOrder levels;
};

constexpr int UNUSED = -1;  // the code of a row of weight 0

// The codes of a node's rows of positive weight.
struct CodeSpan {
  long long least, greatest, n_missing;
};

// Overwrites `entries`. A thread may read those that it would write with no barrier.
__device__ inline CodeSpan gather_codes(const NodeRows& rows, const Feature& feature,
                                        long long* entries) {
  long long least = LARGEST, greatest = MISSING_CODE, n_missing = 0;
  for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
    const int row = rows.members[at];
    const long long code = rows.is_used(row) ? feature.code(row) : UNUSED;
    entries[at] = make_entry(code, row);
    n_missing += code == MISSING_CODE;
    if (code > MISSING_CODE) least = min(least, code), greatest = max(greatest, code);
  }
  return {block_min(least), block_max(greatest), block_sum(n_missing)};
}

// Gives the gathered entries new codes below `n_codes`, counts or sorts them, and calls
// visit(items). Missing values keep their code, and rows of weight 0 come after all others.
template <class Recode, class Visit>
__device__ inline void with_items(const NodeRows& rows, const Workspace& space, long long n_codes,
                                  int n_missing, Recode recode, Visit visit) {
  for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
    long long code = code_of(space.entries[at]);
    if (code > MISSING_CODE) code = recode(code);
    space.entries[at] = make_entry(code == UNUSED ? n_codes : code, row_of(space.entries[at]));
  }
  const int n_columns = rows.outputs.n_columns;
  const long long n_words = 2 * n_codes * n_columns;
  if (n_words <= space.n_tallies && n_codes <= 2LL * rows.size) {
    int n_copies = 1;
    while (n_copies < 32 && 2 * n_copies * n_words <= min(space.n_tallies, rows.size))
      n_copies *= 2;
    const CountedRows bins = {space.tallies, (int)n_codes, n_missing > 0, n_columns, n_copies};
    bins.fill(rows, space.entries);
    visit(bins);
  } else {
    const long long top_code = n_codes - (rows.count == rows.size);
    const long long* entries =
        sort_entries(space.entries, space.spare, rows.size, top_code, space.tallies);
    visit(SortedRows{rows, entries, rows.count, n_missing});
  }
}

__device__ inline double draw_threshold(const NodeRows& rows, const Feature& feature, CodeSpan span,
                                        const long long* entries, long long priority) {
  if (!feature.has_levels) {
    return random_threshold(feature.highest[span.least], feature.lowest[span.greatest], priority);
  }
  Range range;
  for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
    const int code = code_of(entries[at]);
    if (code > MISSING_CODE) range.show(random_level_value(priority, code));
  }
  range = range.over_block();
  return random_threshold(range.least, range.greatest, priority);
}

// A random split's code for a value that is not missing.
__device__ inline int drawn_code(const Feature& feature, long long code, long long turn,
                                 double drawn) {
  return 1 + ((feature.has_levels ? random_level_value(priority_of(turn), code)
                                  : feature.lowest[code]) > drawn);
}

// Overwrites the workspace. Sets `has_total` once that holds the node's total.
__device__ inline Split try_feature(const NodeRows& rows, const Feature& feature, long long turn,
                                    bool random, Limits limits, const Workspace& space,
                                    bool& has_total) {
  const CodeSpan span = gather_codes(rows, feature, space.entries);
  if (span.least > span.greatest || (span.least == span.greatest && span.n_missing == 0)) {
    return {NO_GAIN, turn, 0, 0};
  }
  // The node's own codes start at 1, so a narrow range takes few passes or few bins.
  const long long skipped = random ? 0 : span.least - 1;
  const long long n_codes = random ? 3 : span.greatest - skipped + 1;
  const double drawn =
      random ? draw_threshold(rows, feature, span, space.entries, priority_of(turn)) : 0;
  const auto recode = [&](long long code) {
    return random ? drawn_code(feature, code, turn, drawn) : code - skipped;
  };
  space.sums.clear(rows.outputs.n_columns, has_total);
  Cut cut;
  with_items(rows, space, n_codes, span.n_missing, recode, [&](const auto& items) {
    if (feature.has_levels && !random) {
      cut = scan_subsets(items, rows.outputs, limits, space.sums, has_total, space.levels);
    } else {
      cut = scan_items(items, rows.outputs, limits, space.sums, has_total);
      if (cut.gain != NO_GAIN) cut.choice += 2 * skipped;
    }
  });
  has_total = true;
  return {cut.gain, turn, cut.choice, drawn};
}

// Overwrites the node's CUT and THRESHOLD, which never falls inside a bin that holds its rows.
__device__ inline void place_threshold(const NodeRows& rows, const Feature& feature, Split best,
                                       bool random, long long* node) {
  const long long best_code = best.choice / 2;
  long long following = LARGEST, cut = MISSING_CODE;
  for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
    const int row = rows.members[at];
    const long long code = feature.code(row);
    const bool is_later =
        random ? best_code == 1 && feature.lowest[code] > best.drawn_threshold : code > best_code;
    if (is_later && rows.is_used(row)) following = min(following, code);
  }
  following = block_min(following);
  double middle = best.drawn_threshold;
  if (following == LARGEST) {
    middle = INFINITE;
  } else if (!random) {
    middle = midpoint(feature.highest[best_code], feature.lowest[following]);
  }
  for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
    const long long code = feature.code(rows.members[at]);
    if (feature.lowest[code] <= middle) cut = max(cut, code);
  }
  cut = block_max(cut);
  if (threadIdx.x != 0) return;
  node[CUT] = cut;
  node[THRESHOLD] =
      __double_as_longlong(feature.highest[cut] > middle ? feature.highest[cut] : middle);
}

// Overwrites the workspace, the node's THRESHOLD, and its set, which has the blocks of its levels.
__device__ inline void store_subset(const NodeRows& rows, const Feature& feature, Split best,
                                    bool random, const Workspace& space, long long* node,
                                    long long* sets) {
  const CodeSpan span = gather_codes(rows, feature, space.entries);
  const int skipped = span.least - 1, last_left = (unsigned)best.choice / 2;
  const int column = random ? FIRST_CHANNEL : best.choice >> 32;
  LevelOrder levels = space.levels;
  with_items(
      rows, space, span.greatest - skipped + 1, span.n_missing,
      [&](long long code) { return code - skipped; },
      [&](const auto& items) { levels.list(items, rows.outputs, column); });
  if (!random) levels.sort(), levels.find_places();

  const auto code_at = [&](int level) { return levels.listed[level].code + skipped; };
  const auto is_member = [&](int level) {
    const int place = random ? drawn_code(feature, code_at(level), best.turn, best.drawn_threshold)
                             : levels.spare[level];
    return (place > last_left) == best.choice % 2;
  };
  write_set(sets + node[SLOT], levels.size, code_at, is_member);
  if (threadIdx.x == 0) node[THRESHOLD] = SET_BITS + node[SLOT];
}
