#include "heddle/fix/bypass.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

constexpr std::string_view kMark = "heddle has run line ";
// A wrong test of an option switches on a statement or two, or the other one of two paths.
constexpr size_t kFewestBypassed = 3;
constexpr size_t kBypassedForEachNew = 2;

bool IsPlainStatement(Node node) { return node.Is("expression_statement") && FunctionOf(node); }

// A mark has a static variable, which these functions cannot have, or not on both sides.
bool CanBeMarked(Node function) {
  return !function.Child("__host__") && std::ranges::none_of(function.children(), [](Node part) {
    return IsAny(part.text(), "constexpr", "consteval");
  });
}

// The texts of the statements that have run, and of the others, in order.
struct Coverage {
  Coverage(const Source& source, const std::set<int64_t>& lines) {
    for (const Node node : source.tree().nodes()) {
      if (IsPlainStatement(node)) (source.IsOnAny(node, lines) ? run : idle).push_back(node.text());
    }
  }

  // Those that have run here, and not in `other`, which has them too.
  std::vector<std::string_view> RunOnlyHere(const Coverage& other) const {
    std::vector<std::string_view> own = run;
    std::erase_if(own, [&](std::string_view text) {
      return std::ranges::count(other.idle, text) <= std::ranges::count(idle, text);
    });
    return own;
  }

  std::vector<std::string_view> run;
  std::vector<std::string_view> idle;
};

}  // namespace

std::optional<std::string> BypassTest::Bypassed(const std::string& patched,
                                                const std::vector<const Example*>& failing,
                                                const std::vector<const Example*>& all) {
  const Program& program = loader_.program();
  const Source before(program.text(), program.language(), loader_.entries(), {});
  const Source after(patched, program.language(), loader_.entries(), {});
  if (!lines_.contains(program.text())) lines_[program.text()] = loader_.LinesRun(before, failing);
  const Coverage old(before, lines_[program.text()]);
  const bool is_known = lines_.contains(patched);
  std::set<int64_t>& lines = lines_[patched];
  if (!is_known) lines = loader_.LinesRun(after, failing);
  const size_t new_ones = Coverage(after, lines).RunOnlyHere(old).size();
  const auto first_bypassed = [&]() -> std::optional<std::string> {
    const Coverage now(after, lines);
    std::vector<std::string_view> gone = old.RunOnlyHere(now);
    // A statement that has been edited, and does not run, has only been disguised.
    std::ranges::copy_if(now.idle, std::back_inserter(gone), [&](std::string_view text) {
      return std::ranges::count(old.run, text) + std::ranges::count(old.idle, text) == 0;
    });
    if (lines.empty() || gone.size() < std::max(kFewestBypassed, kBypassedForEachNew * new_ones))
      return std::nullopt;
    return std::string(gone[0]);
  };
  if (!is_known && first_bypassed()) lines.merge(loader_.LinesRun(after, all));
  return first_bypassed();
}

bool BypassTest::HasFollowed(const std::string& patched) const {
  return loader_.sees_kernels() && !lines_.at(loader_.program().text()).empty() &&
         !lines_.at(patched).empty();
}

syntax::Edits MarkLines(const Source& source) {
  syntax::Edits edits;
  for (const Node node : source.live()) {
    if (!IsPlainStatement(node) || !CanBeMarked(FunctionOf(node)) ||
        (!edits.empty() && edits.back().span.Covers(node.span())))
      continue;
    const bool on_gpu = source.IsOnDevice(node);
    edits.push_back(
        {node.span(),
         fmt::format(R"({{ static int heddle_seen; if (!heddle_seen && !{}) {}("{}{}\n"); {} }})",
                     on_gpu ? "atomicExch(&heddle_seen, 1)" : "heddle_seen++",
                     on_gpu ? "printf" : "__builtin_printf", kMark,
                     source.sorts().LineOf(node.span().begin), node.text())});
  }
  return edits;
}

std::set<int64_t> MarkedLines(std::string_view output) {
  std::set<int64_t> lines;
  for (const std::string_view line : Split(output, "\n")) {
    if (const size_t at = line.find(kMark); at != std::string_view::npos)
      lines.insert(std::strtoll(std::string(line.substr(at + kMark.size())).c_str(), nullptr, 10));
  }
  return lines;
}

}  // namespace heddle::fix
