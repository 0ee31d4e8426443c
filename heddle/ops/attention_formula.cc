#include "heddle/ops/attention_formula.h"

namespace heddle::ops {

AttentionFormula::AttentionFormula(const Operation& operation, const Problem& problem)
    : scale(operation.SettingOf(problem, "scale")), cap(operation.SettingOf(problem, "softcap")) {
  // The last query is aligned with the last key.
  const auto own_key_moved_by = [&](const char* mistake) {
    return problem.size("kv_seq") - problem.size("seq") +
           static_cast<int64_t>(problem.Setting(mistake, 0));
  };
  if (problem.sizes.contains("window")) {
    const int64_t reach = problem.size("window") - 1;
    first_key = own_key_moved_by(attention_mistake::kWindowStartShift) - reach;
    last_key = own_key_moved_by(attention_mistake::kWindowEndShift) + reach;
  }
  if (problem.size("causal") != 0) last_key = own_key_moved_by(attention_mistake::kCausalShift);
}

}  // namespace heddle::ops
