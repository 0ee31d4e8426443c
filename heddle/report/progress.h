// Public.
#pragma once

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

  static Progress& Silent() {
    static Progress silent;
    return silent;
  }
};

}  // namespace heddle
