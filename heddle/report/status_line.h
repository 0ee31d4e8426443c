#pragma once

#include <cstdint>
#include <string_view>

#include "heddle/report/progress.h"

namespace heddle {

enum class Verbosity : uint8_t { kQuiet, kNormal, kVerbose };

// Writes to a descriptor. On a terminal it redraws one status line; into a pipe it prints the
// status every ten seconds.
class StatusLine final : public Progress {
 public:
  StatusLine(int descriptor, Verbosity verbosity);
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() override { Clear(); }

  void Status(std::string_view line) override;
  void Notice(std::string_view line) override;
  void Detail(std::string_view line) override;
  void Clear();

 private:
  void Write(std::string_view text) const;

  int descriptor_;
  Verbosity verbosity_;
  bool terminal_;
  bool drawn_ = false;
  double last_status_;
};

}  // namespace heddle
