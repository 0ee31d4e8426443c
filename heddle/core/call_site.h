// Public.
#pragma once

#include <string>

namespace heddle {

// The user's line that an error should name. Functions take one as a last argument that is left at
// its default.
struct CallSite {
  const char* file = nullptr;
  int line = 0;

  static CallSite Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

namespace internal {

// Makes `site` this thread's current one, unless an outer scope has: that is nearer to the user.
class CallScope {
 public:
  explicit CallScope(CallSite site);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  // "train.cc:40", or "an unknown line" outside any scope.
  static std::string Current();

 private:
  bool outermost_;
};

}  // namespace internal
}  // namespace heddle
