#pragma once

#include <string>
#include <string_view>

namespace heddle::syntax {

// How a source file was saved. Everything else works on UTF-8 with \n after every line, and this
// turns such text back into the user's form.
class Encoding {
 public:
  // Bytes that are not UTF-8 are taken as Latin-1, which carries any of them through unchanged.
  explicit Encoding(std::string_view file);

  std::string Decode(std::string_view file) const;
  std::string Encode(std::string_view text) const;

 private:
  bool byte_order_mark_;
  bool latin1_;
  std::string_view newline_;  // Another than \n only if every line ends so.
  bool last_newline_;
};

}  // namespace heddle::syntax
