#pragma once

#include <map>
#include <optional>

#include "heddle/fix/loader.h"

namespace heddle::fix {

// Finds patches that only steer round the faulty code, as one does that sends every size down a
// slow path, or leaves all the work to the loop for the tail.
class BypassTest {
 public:
  explicit BypassTest(Loader& loader) : loader_(loader) {}

  // The first statement of those that the original runs on the `failing` examples, and `patched`
  // runs on none of `all`. Nothing if they are few, or if the runs cannot be followed.
  std::optional<std::string> Bypassed(const std::string& patched,
                                      const std::vector<const Example*>& failing,
                                      const std::vector<const Example*>& all);

  // Whether Bypassed, which has been asked about `patched`, could follow all of the code.
  bool HasFollowed(const std::string& patched) const;

 private:
  Loader& loader_;
  // By text. A worker tells each line once, and two orders of edits may lead to one text.
  std::map<std::string, std::set<int64_t>> lines_;
};

// Edits that make each plain statement of C++ print its line once, and the lines in such output.
syntax::Edits MarkLines(const Source& source);
std::set<int64_t> MarkedLines(std::string_view output);

}  // namespace heddle::fix
