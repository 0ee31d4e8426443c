#include "heddle/reduce/trace.h"

#include <algorithm>
#include <charconv>

#include "heddle/core/text.h"

namespace heddle::reduce {

using syntax::Span;

Trace::Trace(const syntax::Tree& tree, std::string_view facts) {
  const std::vector<size_t> starts = tree.text().LineStarts();
  for (const std::string_view fact : Split(facts, "\n")) {
    const std::vector<std::string_view> fields = Split(fact, "\t");
    const auto number = [&](size_t field) {
      size_t value = 0;
      std::from_chars(fields[field].begin(), fields[field].end(), value);
      return value;
    };
    const auto line = [&](size_t field) {
      return std::clamp<size_t>(number(field), 1, starts.size() - 1);
    };
    if (fields[0] == "ran" && fields.size() == 2)
      lines_run.push_back({starts[line(1) - 1], starts[line(1)]});
    if (fields[0] == "value" && fields.size() == 6)
      values[{starts[line(1) - 1] + number(2), starts[line(3) - 1] + number(4)}] = fields[5];
  }
  std::sort(lines_run.begin(), lines_run.end(), [](Span a, Span b) { return a.begin < b.begin; });
}

bool Trace::Ran(Span span) const {
  const auto line = std::partition_point(lines_run.begin(), lines_run.end(),
                                         [&](Span ran) { return ran.end <= span.begin; });
  return line != lines_run.end() && line->begin < span.end;
}

const std::string* Trace::ValueOf(syntax::Node expression) const {
  const auto found = values.find({expression.span().begin, expression.span().end});
  return found == values.end() ? nullptr : &found->second;
}

}  // namespace heddle::reduce
