#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/check/checker.h"
#include "heddle/core/files.h"

namespace heddle::fix {

// Looks for harm in a patch that has passed the check that the user asked for. A search finds
// whatever passes, such as a cap that is moved just past the sweep, so that check is not enough.
class Audit {
 public:
  // `text` is the source of `original`.
  Audit(const check::Checker& original, std::string text);

  // Why `patched`, whose source is `text`, must not be called a repair, or "".
  std::string WhyRejected(const check::Checker& patched, const std::string& text);

  // In words, what the last patch without an objection has passed, and what it was spared.
  const std::vector<std::string>& tried() const { return tried_; }
  const std::vector<std::string>& not_tried() const { return not_tried_; }

 private:
  // What a patch owes at one shape; each includes those after it.
  enum class Duty : uint8_t { kPass, kAddNoCrash, kKeepRight };
  struct Probe {
    check::Trial trial;
    Duty duty;
  };

  std::vector<Probe> PlanProbes(const std::string& text) const;
  void AddProbes(int64_t constant, bool is_touched, std::vector<Probe>& probes) const;
  // The kernel under AddressSanitizer, or null.
  std::unique_ptr<harness::Kernel> Sanitize(const check::Checker& checker) const;
  std::string RunProbes(const std::vector<Probe>& probes, harness::Kernel& before,
                        harness::Kernel& after) const;
  std::string AskComputeSanitizer(const check::Checker& patched, const std::vector<Probe>& probes);

  const check::Checker& original_;
  std::string text_;
  ops::Signature unpinned_;
  ScratchFolder libraries_;
  std::optional<std::unique_ptr<harness::Kernel>> sanitized_original_;  // Null if it cannot be had.
  std::vector<std::string> tried_;
  std::vector<std::string> not_tried_;
};

}  // namespace heddle::fix
