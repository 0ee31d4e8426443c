#pragma once

#include <deque>

#include "heddle/check/request.h"
#include "heddle/check/trial.h"

namespace heddle::check {

// Takes one size at a time up to what real models have, while the others stay small. How the time
// grows with a size is not known, so each step is taken only if the last one was quick.
class LargeSizes {
 public:
  // `small` is a trial that has passed.
  LargeSizes(const ops::Signature& signature, const Request& request, DeviceKind device,
             Trial small);

  // Nothing once all have been tried or would be slow. Each is followed by a call of NoteSeconds.
  std::optional<Trial> Next();
  void NoteSeconds(double seconds);

  // In words, what was left out.
  const std::vector<std::string>& not_tried() const { return not_tried_; }

 private:
  struct Step {
    std::string size;
    int64_t value;
  };

  struct Timing {
    Step step;
    double seconds = 0;
    bool is_repeated = false;
  };

  std::optional<Trial> TrialAt(const Step& step) const;
  double PredictSeconds(const Step& step) const;

  const ops::Signature& signature_;
  Trial small_;
  std::deque<Step> steps_;
  bool is_on_gpu_;
  double most_seconds_;
  std::vector<Timing> timings_;
  std::vector<std::string> not_tried_;
};

}  // namespace heddle::check
