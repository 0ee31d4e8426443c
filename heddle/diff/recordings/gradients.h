#pragma once

#include <optional>

#include "heddle/diff/recordings/comparer.h"

namespace heddle::diff {

// Judges the gradients of activations in two recordings, a moment at a time, and adds to `report`.
class GradientJudge {
 public:
  GradientJudge(MomentComparer& comparer, DiffReport& report)
      : comparer_(comparer), report_(report) {}

  void BeginStep();
  void Judge(const Moment& moment);

  // A reduction has added up whatever was a partial sum.
  void NoteReduction() { unreduced_ = nullptr; }
  // Reports a partial sum that no reduction has followed. The next gradient is that of a new loss.
  void EndPass();

  bool has_seen_gradients() const { return has_seen_gradients_; }
  // The least and the largest factor of the first gradients of this step's ranks and micro-batches,
  // if those are right apart from their factors, and these differ.
  std::optional<std::pair<double, double>> UnevenWeights() const;
  // Whether the latest finding is about the gradient of the model's own input, which no
  // parameter's gradient depends on.
  bool is_about_input() const { return is_about_input_; }

 private:
  // A run may scale its loss, and undo that before the step. False if no factors make it agree.
  bool FitFactors(const Moment& moment, const compare::Distance& limit);
  void Report(const Disagreement& found, bool is_unreduced);
  Disagreement TermsOf(const Moment& moment, const compare::Distance& limit);

  MomentComparer& comparer_;
  DiffReport& report_;
  double factor_ = 1;            // Of the actual gradients over the expected ones.
  std::vector<double> factors_;  // Of each piece of this step's first gradients.
  const Moment* unreduced_ = nullptr;
  bool has_seen_gradients_ = false;
  bool is_first_of_pass_ = true;
  bool is_about_input_ = false;
};

}  // namespace heddle::diff
