#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::syntax {

// Bytes [begin, end).
struct Span {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
  bool Covers(Span other) const { return begin <= other.begin && other.end <= end; }
  bool operator==(const Span&) const = default;
};

// Source text in which each byte carries marks. Marks travel with the bytes through every edit, so
// code can be recognised after it has been moved or cut down.
class Text {
 public:
  // The low four bits are the caller's. The others are on placeholders, which Apply resolves.
  enum Placeholder : uint8_t {
    kStatementGap = 16,  // Goes, with its line or its semicolon.
    kKeepsBlock = 32,    // With the former: stays as `pass` if a Python block would be left empty.
    kElementGap = 64,    // Goes, with one comma.
  };

  Text() = default;
  Text(std::string_view bytes, uint8_t marks = 0)
      : bytes_(bytes), marks_(bytes.size(), static_cast<char>(marks)) {}
  Text(const char* bytes) : Text(std::string_view(bytes)) {}
  Text(const std::string& bytes) : Text(std::string_view(bytes)) {}

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  std::string_view View(Span span) const {
    return std::string_view(bytes_).substr(span.begin, span.size());
  }
  Text Slice(Span span) const { return Text().Append(*this, span); }
  Text& Append(const Text& other, Span span);
  Text& operator+=(const Text& other) { return Append(other, {0, other.size()}); }
  friend Text operator+(Text left, const Text& right) { return std::move(left += right); }
  void Truncate(size_t size);

  uint8_t MarksAt(size_t offset) const { return marks_[offset]; }
  void Mark(Span span, uint8_t marks);
  bool HasMark(Span span, uint8_t marks) const;

  // The lines that `span` touches, with the last one's newline.
  Span LinesOf(Span span) const;
  // The blanks that begin the line of `offset`.
  std::string_view IndentAt(size_t offset) const;
  // Where each line begins, and last the size.
  std::vector<size_t> LineStarts() const;

 private:
  std::string bytes_;
  std::string marks_;
};

struct Edit {
  Span span;
  Text replacement;

  // Whether it only removes, and so makes edits inside it needless.
  bool is_deletion() const {
    return replacement.size() == 0 || replacement.MarksAt(0) >= Text::kStatementGap;
  }
};

// Edits that make sense only together.
using Edits = std::vector<Edit>;

// Edits that do not collide. It refers to them, so they must outlive it.
class EditSet {
 public:
  enum class Fit : uint8_t { kFits, kRedundant, kCollides };

  Fit Check(const Edits& edits) const;
  // Adds them only if they fit. Of a group's own edits that overlap, the outer one wins.
  Fit Add(const Edits& edits);

  Text Apply(const Text& text) const;

 private:
  using Map = std::map<size_t, const Edit*>;
  Map::const_iterator FirstOverlap(Span span) const;

  Map by_begin_;
};

Text Apply(const Text& text, const Edits& edits);

}  // namespace heddle::syntax
