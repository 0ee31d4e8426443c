#pragma once

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "heddle/fix/evidence.h"

namespace heddle::fix {

// One edit on the way to a repair.
struct Step {
  std::string before;
  std::string after;
  std::string explanation;
  double surprise = 0;
  bool retunes = false;
  std::string function_with_other_paths;  // The edited one, if a trace shows branches not taken.
};

// The search for one more edit of a text: the original, or one from which earlier edits have
// removed a fault.
class Branch {
 public:
  struct Tried {
    const Candidate* candidate = nullptr;
    Screen::Result result;
    bool is_deferred = false;  // It has not run, because a plainer one has passed.
  };

  // `remaining` is the share of the original's badness that the steps have left.
  Branch(std::string text, std::vector<Step> steps, double remaining, Clues clues)
      : text_(std::move(text)),
        steps_(std::move(steps)),
        remaining_(remaining),
        clues_(std::move(clues)) {}

  // C++ is ranked without running it, so its first batch can be compiled beside the text itself.
  void CompileAhead(Loader& loader, Deadline deadline);
  // Runs the text, and ranks its edits. Nothing else works before, and it does nothing again.
  void Open(Loader& loader, const Examples& examples);

  // The next few candidates, of which some go by their cost alone and the others by the evidence
  // too. With `surprise`, only those that a reviewer would prefer to that.
  std::vector<const Candidate*> Take(size_t count, double surprise = HUGE_VAL);
  // Those that drop an operand of the very operator that `candidate` changes.
  std::vector<const Candidate*> Simplifications(const Candidate& candidate) const;
  // Those that it defers count as passing.
  std::vector<Tried> Try(std::vector<const Candidate*> candidates, Deadline deadline);

  bool Passes(const syntax::Edits& edits);

  void Discount(const Candidate& candidate) { evidence_.Discount(candidate); }

  // The steps so far, and the candidate's.
  std::vector<Step> StepsTo(const Candidate& candidate) const;
  // Whether the text itself fails the latest example.
  bool FailsLatest();
  // Offsets in the text, the most suspect first.
  std::vector<size_t> Suspects() const { return evidence_.Suspects(*source_, candidates_); }

  std::vector<const Example*> Failing() const { return screen_->Failing(); }
  const std::vector<Step>& steps() const { return steps_; }
  const Clues& clues() const { return clues_; }
  double remaining() const { return remaining_; }
  size_t taken() const { return taken_; }
  bool is_exhausted() const { return source_ && waiting_.empty(); }

 private:
  void Rank(const Loader& loader, Trace trace);
  Trace Observe() const;
  std::vector<const Candidate*> Choose(size_t count, double surprise) const;
  void UpdateScreen(const Source& source);

  std::string text_;
  std::vector<Step> steps_;
  double remaining_;
  Clues clues_;
  Loader* loader_ = nullptr;
  const Examples* examples_ = nullptr;
  std::unique_ptr<Screen> screen_;
  std::unique_ptr<Source> source_;
  std::vector<Candidate> candidates_;
  std::vector<const Candidate*> waiting_;
  Evidence evidence_;
  size_t taken_ = 0;
};

}  // namespace heddle::fix
