// One thread a child of `parents`: overwrites its path.
extern "C" __global__ void extend_paths(const long long* nodes, const long long* traits,
                                        long long* paths, long long n_features, long long n_words,
                                        long long most_features, long long feature_field,
                                        const long long* parents, long long n_parents,
                                        long long first_child) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= 2 * n_parents) return;
  const Constraints rules = {traits, paths, n_features, n_words};
  const long long *parent = nodes + parents[index / 2] * N_FIELDS,
                  *old = rules.path(parents[index / 2]);
  const long long feature = parent[feature_field], *trait = rules.trait(parent[TREE], feature);
  const longlong2 bounds =
      child_bounds(old[LOWER], old[UPPER], old[MIDDLE], parent[THRESHOLD], trait[SIGN], index % 2);
  const longlong2 used =
      child_features(old[FIRST_FEATURE], old[SECOND_FEATURE], feature, most_features);
  long long* path = paths + (first_child + index) * (PATH_GROUPS + n_words);
  path[LOWER] = bounds.x, path[UPPER] = bounds.y, path[MIDDLE] = 0;
  path[FIRST_FEATURE] = used.x, path[SECOND_FEATURE] = used.y;
  for (int word = 0; word < n_words; ++word) {
    path[PATH_GROUPS + word] = old[PATH_GROUPS + word] & trait[TRAIT_GROUPS + word];
  }
}
