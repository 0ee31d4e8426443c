#pragma once

#include <mutex>
#include <vector>

#include "heddle/fix/examples.h"

namespace heddle::fix {

// Compares edits of one text with that text itself, cheaply, to find those that deserve a full
// check and those that show where the fault lies.
class Screen {
 public:
  struct Result {
    bool has_run = false;       // It has returned from the first example.
    bool touches_bad = false;   // It changes an element that was wrong.
    bool touches_good = false;  // It changes one that was right.
    bool is_harmless = false;   // It does so, and no example that it has met is worse for it.
    double remaining = 1;       // The share of the badness that is left, if it is harmless.
    bool passes = false;        // Every example.
    bool has_stray_load = false;
  };

  Screen(const Examples& examples, bool is_unedited)
      : examples_(examples), is_unedited_(is_unedited) {}

  // Runs the text itself on the examples that it has not met.
  bool IsUpToDate() const { return known_ == examples_.all().size(); }
  void Update(harness::WorkerKernel& base);

  // Any thread may call this.
  Result Try(harness::WorkerKernel& candidate);

  // The text's smallest failing example, and one that is not degenerate. Then the same for passing.
  std::vector<const Example*> Failing() const;
  const Example* Passing() const;
  bool Fails(const Example& example) const;

 private:
  struct Entry {
    const Example* example;
    Example::Result base;
  };

  Example::Result Run(const Example& example, harness::WorkerKernel& kernel) const;
  void ChooseCore();

  const Examples& examples_;
  bool is_unedited_;
  size_t known_ = 0;
  // Every candidate meets the core in order, until one is worse. Those that pass meet the rest.
  std::vector<Entry> core_;
  std::vector<Entry> rest_;
  std::mutex mutex_;
  std::vector<const Example*> rest_order_;  // What stops one near miss will stop the next.
};

}  // namespace heddle::fix
