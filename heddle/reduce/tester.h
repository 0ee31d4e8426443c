#pragma once

#include "heddle/reduce/failure.h"
#include "heddle/reduce/oracle.h"
#include "heddle/reduce/runner.h"
#include "heddle/syntax/encoding.h"

namespace heddle::reduce {

// The oracle that really runs programs.
class Tester final : public Oracle {
 public:
  Tester(const ReduceOptions& options, const syntax::Encoding& encoding, Runner& runner,
         bool python, Progress& progress);

  // Runs the original until it knows the failure, its reliability and its speed. Returns the text
  // with the failing statement marked, or nothing, and then `verdict` says why. Throws UsageError
  // if the confinement keeps the failure from showing, or if the failure needs no candidate.
  std::optional<syntax::Text> Calibrate(const Program& original);
  const std::string& verdict() const { return verdict_; }

  // How many new interpreters ran `program` without the failure before one showed it, if any did.
  std::optional<int> MissesBeforeFailure(const Program& program);
  // Whether it fails in each of several new processes.
  bool FailsReliably(const Program& program);
  // The same, but through the fork server if new interpreters are slow. Its children get new
  // seeds, though they share their addresses and hashes.
  bool SeemsReliable(const Program& program);

  // From now on, a candidate must fail reliably; or else it gets several tries.
  void RequireReliableFailures() { requires_reliable_ = true; }
  void AllowForFlakiness();
  bool repeats_runs() const { return requires_reliable_ || flaky(); }

  double confirm_seconds() const { return fresh_seconds_; }
  bool flaky() const { return attempts_ > 1; }
  double seconds_waited() const { return seconds_waited_; }

  int jobs() const override { return options_.jobs; }
  std::vector<bool> Test(std::span<const Program* const> candidates) override;
  bool Forbids(const syntax::Text& candidate) const override {
    return failure_.HasMessageAsLiteral(candidate);
  }
  bool message_is_computed() const override { return failure_.message_is_computed(); }
  Trace TraceOf(const Program& program, std::string_view mode) override;

 private:
  CommandResult RunOriginal(const std::string& file);
  void RequireNoDenial(const CommandResult& run, bool reproduced) const;
  void RequireCandidateMatters();
  bool FailsAgain(int lane, const Program& program);
  bool FailsEachTime(int lane, const Program& program, bool fresh = true);
  bool ControlPasses(int lane, const std::string& file, std::string* complaint = nullptr);
  void TryForking(const Program& original);
  void MeasureFlakiness(const Program& original, int runs, int failures);
  double TimeoutFor(double usual_seconds) const;
  double ConfirmTimeout() const;

  const ReduceOptions& options_;
  const syntax::Encoding& encoding_;
  Runner& runner_;
  Progress& progress_;
  Failure failure_;
  std::string verdict_;
  int attempts_ = 1;  // Runs without the failure before a candidate is turned down.
  double fresh_seconds_ = 0;
  double forked_seconds_ = 0;
  std::optional<double> control_seconds_;
  double seconds_waited_ = 0;
  bool can_trace_;
  bool requires_reliable_ = false;
};

}  // namespace heddle::reduce
