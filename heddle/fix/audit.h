#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/fix/loader.h"

namespace heddle::fix {

// A patched kernel for which it is a crash to refuse inputs that the original takes. A check
// would only list such trials as not tried.
class NoNewRefusals final : public harness::Kernel {
 public:
  NoNewRefusals(harness::Kernel& patched, harness::Kernel& original)
      : patched_(patched), original_(original) {
    abilities_ = patched.abilities();
  }

  harness::Outcome Run(const ops::Problem& problem, const ops::Inputs& inputs,
                       const harness::BufferSetup& buffers) override;
  std::optional<std::string> Sanitize(harness::SanitizerTool tool, const ops::Problem& problem,
                                      const ops::Inputs& inputs) override {
    return patched_.Sanitize(tool, problem, inputs);
  }
  void Rebind(const ops::Signature& signature) override;
  int results_seen() const override { return patched_.results_seen(); }

 private:
  harness::Kernel& patched_;
  harness::Kernel& original_;
};

struct Objection {
  std::string reason;
  std::optional<check::Trial> trial;  // One that the patch gets wrong, in the audit's signature.
};

// Looks for harm in a patch that has passed the check that the user asked for. A search finds
// whatever passes, such as a cap that is moved just past the sweep, so that check is not enough.
class Audit {
 public:
  // `failing` is the signature that the original has failed: its own, or its backward pass's.
  Audit(const check::Checker& original, const ops::Signature& failing, Loader& loader);

  // Why `patched`, whose source is `text`, must not be called a repair. One that `retunes` must
  // pass far beyond its tiles, whatever caps the user has given.
  std::optional<Objection> Object(harness::Kernel& patched, const std::string& text, bool retunes);

  // The one that failed, with no size pinned but those that the kernel insists on.
  const ops::Signature& signature() const { return unpinned_; }
  // In words, what the last patch without an objection has passed, and what it was spared.
  const std::vector<std::string>& tried() const { return tried_; }
  const std::vector<std::string>& not_tried() const { return not_tried_; }

 private:
  // What a patch owes at one shape; each includes those after it.
  enum class Duty : uint8_t { kPassBeyondTiles, kPass, kAddNoCrash, kKeepRight };
  struct Probe {
    check::Trial trial;
    Duty duty;
    std::string size;  // The one that is at a constant, if any.
  };

  std::vector<check::Trial> TrialsOf(const ops::Signature& signature) const;
  std::vector<Probe> PlanProbes(const std::string& text, bool retunes) const;
  void AddProbes(int64_t constant, bool is_touched, std::vector<Probe>& probes) const;
  // Adds the probe's size to `overrun` if both crash. Its larger values would only crash again.
  std::optional<Objection> RunProbe(const Probe& probe, harness::Kernel& before,
                                    harness::Kernel& after, std::set<std::string>& overrun) const;
  std::optional<Objection> RunProbes(const std::vector<Probe>& probes, harness::Kernel& before,
                                     harness::Kernel& after);
  std::optional<Objection> AskComputeSanitizer(harness::Kernel& patched,
                                               const std::vector<Probe>& probes);

  const check::Checker& original_;
  const ops::Signature& asked_;
  Loader& loader_;
  ops::Signature unpinned_;
  std::optional<std::unique_ptr<harness::WorkerKernel>>
      sanitized_original_;  // Null if it cannot be had.
  std::vector<std::string> tried_;
  std::vector<std::string> not_tried_;
};

}  // namespace heddle::fix
