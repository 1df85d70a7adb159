// As `histogram`, but it may pass over the features that are closed to a node.
extern "C" __global__ void __launch_bounds__(1024)
    histogram_open(const long long* traits, const long long* paths, long long n_words,
                   long long n_features, const void* by_row, long long width, long long n_rows,
                   long long n_bundles, const long long* bundles, const long long* digits,
                   long long n_bins, const long long* offsets, const long long* planes,
                   long long packed, const long long* nodes, const int* rows, long long first_node,
                   long long n_jobs, long long paired, long long* histograms) {
  const Constraints rules = {traits, paths, n_features, n_words, false, true};
  extern __shared__ unsigned shared_words[];
  sum_tile<true>(shared_words, rules, {n_bundles, bundles, digits, offsets}, by_row, width, n_rows,
                 n_bins, planes, packed, nodes, rows, first_node, n_jobs, paired, histograms);
}
