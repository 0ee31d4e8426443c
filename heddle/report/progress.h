#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

// Where a long call tells what it is doing. This base class says nothing.
class Progress {
 public:
  virtual ~Progress() = default;

  // The state of the moment, which replaces the last.
  virtual void Status(std::string_view /*line*/) {}
  // Something that the user should know, such as a fallback.
  virtual void Notice(std::string_view /*line*/) {}
  // A step, for --verbose.
  virtual void Detail(std::string_view /*line*/) {}

  static Progress& Silent();
};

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
