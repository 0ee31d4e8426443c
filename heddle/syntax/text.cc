#include "heddle/syntax/text.h"

#include <algorithm>
#include <utility>

namespace heddle::syntax {
namespace {

constexpr size_t kNone = std::string::npos;

size_t SkipForward(const Text& text, size_t from, const char* blanks) {
  return std::min(text.size(), text.bytes().find_first_not_of(blanks, from));
}

// The size that `text` has without its last blanks.
size_t TrimmedSize(const Text& text, const char* blanks) {
  return text.bytes().find_last_not_of(blanks) + 1;
}

// Whether, after `from`, the Python block at `indent` has a statement that will stay.
bool BlockGoesOn(const Text& text, size_t from, size_t indent) {
  for (size_t line = from; line < text.size(); line = text.LinesOf({line, line}).end) {
    size_t at = SkipForward(text, line, " \t");
    if (at == text.size() || text.bytes()[at] == '\n' || text.bytes()[at] == '#') continue;
    if (at - line < indent) return false;
    while (at < text.size() && (text.MarksAt(at) & Text::kStatementGap) != 0)
      at = SkipForward(text, at + 1, " \t;");
    if (at < text.size() && text.bytes()[at] != '\n' && text.bytes()[at] != '#') return true;
  }
  return false;
}

// Each of these resolves the placeholder `gap`, and returns where copying goes on.
size_t CloseElementGap(const Text& text, Span gap, Text& out) {
  const size_t next = SkipForward(text, gap.end, " \t\n");
  if (next < text.size() && text.bytes()[next] == ',') return SkipForward(text, next + 1, " \t\n");
  const size_t kept = TrimmedSize(out, " \t\n");
  if (kept > 0 && out.bytes()[kept - 1] == ',') out.Truncate(kept - 1);
  return gap.end;
}

size_t CloseStatementGap(const Text& text, Span gap, Text& out, bool& keeps_block) {
  const bool python = text.View(gap) == "pass";
  if ((text.MarksAt(gap.begin) & Text::kKeepsBlock) != 0) keeps_block = true;
  const size_t next = SkipForward(text, gap.end, " \t");
  const char following = next < text.size() ? text.bytes()[next] : '\n';
  const size_t kept = TrimmedSize(out, " \t");
  const char preceding = kept == 0 ? '\n' : out.bytes()[kept - 1];
  if (python && following == ';') {
    const size_t after = SkipForward(text, next + 1, " \t");
    if (after < text.size() && text.bytes()[after] != '\n') return after;
  }
  const bool needed = std::exchange(keeps_block, false);
  const size_t line_end = text.LinesOf({next, next}).end;
  if (python && preceding == ';') {
    out.Truncate(kept - 1);
    return gap.end;
  }
  if (python &&
      (preceding != '\n' || (needed && !BlockGoesOn(text, line_end, out.size() - kept)))) {
    out += "pass";
    return gap.end;
  }
  if (!python && following != '\n') return next;
  out.Truncate(kept);
  return preceding == '\n' ? line_end : next;
}

Text ResolvePlaceholders(const Text& text) {
  Text out;
  bool keeps_block = false;
  size_t copied = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, copied)) {
    if (text.MarksAt(at) < Text::kStatementGap) continue;
    out.Append(text, {copied, at});
    const Span gap{at, at + (text.bytes()[at] == 'p' ? 4 : 1)};
    copied = (text.MarksAt(at) & Text::kElementGap) != 0
                 ? CloseElementGap(text, gap, out)
                 : CloseStatementGap(text, gap, out, keeps_block);
  }
  return std::move(out.Append(text, {copied, text.size()}));
}

}  // namespace

Text& Text::Append(const Text& other, Span span) {
  bytes_.append(other.bytes_, span.begin, span.size());
  marks_.append(other.marks_, span.begin, span.size());
  return *this;
}

void Text::Truncate(size_t size) {
  bytes_.resize(size);
  marks_.resize(size);
}

void Text::Mark(Span span, uint8_t marks) {
  for (size_t i = span.begin; i < span.end; ++i) marks_[i] = static_cast<char>(marks_[i] | marks);
}

bool Text::HasMark(Span span, uint8_t marks) const {
  return std::any_of(marks_.begin() + span.begin, marks_.begin() + span.end,
                     [&](char own) { return (own & marks) != 0; });
}

Span Text::LinesOf(Span span) const {
  const size_t newline = bytes_.find('\n', span.size() == 0 ? span.end : span.end - 1);
  return {span.begin == 0 ? 0 : bytes_.rfind('\n', span.begin - 1) + 1,
          newline == kNone ? size() : newline + 1};
}

std::string_view Text::IndentAt(size_t offset) const {
  const size_t line = LinesOf({offset, offset}).begin;
  return View({line, SkipForward(*this, line, " \t")});
}

std::vector<size_t> Text::LineStarts() const {
  std::vector<size_t> starts{0};
  while (starts.back() < size())
    starts.push_back(std::min(size() - 1, bytes_.find('\n', starts.back())) + 1);
  return starts;
}

EditSet::Map::const_iterator EditSet::FirstOverlap(Span span) const {
  auto found = by_begin_.upper_bound(span.begin);
  if (found != by_begin_.begin()) {
    const Span before = std::prev(found)->second->span;
    if (before.end > span.begin || before.begin == span.begin) return std::prev(found);
  }
  return found != by_begin_.end() && found->first < span.end ? found : by_begin_.end();
}

EditSet::Fit EditSet::Check(const Edits& edits) const {
  Fit fit = Fit::kRedundant;
  for (const Edit& edit : edits) {
    auto other = FirstOverlap(edit.span);
    if (other != by_begin_.end() && other->second->is_deletion() &&
        other->second->span.Covers(edit.span))
      continue;
    fit = Fit::kFits;
    for (; other != by_begin_.end() && other->first < std::max(edit.span.end, edit.span.begin + 1);
         ++other) {
      if (!edit.is_deletion() || !edit.span.Covers(other->second->span)) return Fit::kCollides;
    }
  }
  return fit;
}

EditSet::Fit EditSet::Add(const Edits& edits) {
  const Fit fit = Check(edits);
  if (fit != Fit::kFits) return fit;
  for (const Edit& edit : edits) {
    auto other = FirstOverlap(edit.span);
    while (other != by_begin_.end() && edit.span.Covers(other->second->span)) {
      by_begin_.erase(other);
      other = FirstOverlap(edit.span);
    }
    if (other == by_begin_.end()) by_begin_[edit.span.begin] = &edit;
  }
  return fit;
}

Text EditSet::Apply(const Text& text) const {
  Text out;
  size_t copied = 0;
  for (const auto& [begin, edit] : by_begin_) {
    out.Append(text, {copied, begin}) += edit->replacement;
    copied = edit->span.end;
  }
  return ResolvePlaceholders(out.Append(text, {copied, text.size()}));
}

Text Apply(const Text& text, const Edits& edits) {
  EditSet set;
  set.Add(edits);
  return set.Apply(text);
}

}  // namespace heddle::syntax
