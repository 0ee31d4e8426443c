#include "heddle/diff/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "heddle/compare/dump.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/diff/recordings/first_divergence.h"
#include "heddle/diff/recordings/logs.h"
#include "heddle/diff/tensors.h"

namespace heddle {
namespace {

using Names = std::vector<std::string>;
using Tensors = std::vector<StoredTensor>;

constexpr size_t kNamesShown = 3;

size_t CountPairs(const Tensors& actual, const Tensors& expected) {
  std::set<std::string_view> names;
  for (const StoredTensor& tensor : actual) names.insert(tensor.name);
  return std::ranges::count_if(expected,
                               [&](const StoredTensor& one) { return names.contains(one.name); });
}

bool HaveSameBytes(const Path& one, const Path& other) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(one, ignored) ||
      !std::filesystem::is_regular_file(other, ignored))
    return false;
  using Bytes = std::istreambuf_iterator<char>;
  std::ifstream first(one, std::ios::binary);
  std::ifstream second(other, std::ios::binary);
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

// A file that heddle cannot read may hold the very tensors that differ, unless it is plainly text.
void AccountForSkipped(const std::vector<Path>& skipped, const DiffOptions& options,
                       DiffReport& report) {
  static const std::set<std::string> kText{".cfg", ".html", ".ini", ".json", ".jsonl",
                                           ".log", ".md",   ".py",  ".sh",   ".toml",
                                           ".txt", ".yaml", ".yml"};
  Names others;
  Names may_differ;
  for (const Path& file : std::set<Path>(skipped.begin(), skipped.end())) {
    others.push_back(OneLine(file.string()));
    const bool is_text = kText.contains(Lower(file.extension().string())) ||
                         file.filename().string().starts_with('.') || file.stem() == "README";
    if (report.passed() && !is_text &&
        !HaveSameBytes(options.actual / file, options.expected / file))
      may_differ.push_back(others.back());
  }
  if (!may_differ.empty()) {
    throw UsageError(
        fmt::format("the tensors that heddle can read agree, but the folders also differ in {}, "
                    "which it cannot "
                    "read. Save those as .npy or .safetensors, or name the files to compare.",
                    JoinSome(may_differ, kNamesShown)));
  }
  if (!others.empty())
    report.not_tried.push_back("files that hold no tensors in a known form: " +
                               JoinSome(others, kNamesShown));
}

}  // namespace

DiffReport Diff(const DiffOptions& options, Progress& progress) {
  const diff::Request request(options);
  const bool are_recordings = diff::Logs::AreAt(options.actual);
  if (are_recordings != diff::Logs::AreAt(options.expected)) {
    throw UsageError(fmt::format("{} is a recording, and {} is not",
                                 (are_recordings ? options.actual : options.expected).string(),
                                 (are_recordings ? options.expected : options.actual).string()));
  }
  if (are_recordings) return diff::DiffRecordings(request, progress);
  const compare::Dump actual(options.actual);
  const compare::Dump expected(options.expected);
  Tensors ours = actual.Named();
  Tensors theirs = expected.Named();
  if (const size_t paired = CountPairs(ours, theirs); paired < theirs.size()) {
    Tensors bare_ours = actual.NamedWithoutFiles();
    Tensors bare_theirs = expected.NamedWithoutFiles();
    if (CountPairs(bare_ours, bare_theirs) > paired) {
      ours = std::move(bare_ours);
      theirs = std::move(bare_theirs);
    }
  }
  DiffReport report = diff::DiffTensors(ours, theirs, request, progress);
  std::vector<Path> skipped = actual.skipped();
  skipped.insert(skipped.end(), expected.skipped().begin(), expected.skipped().end());
  AccountForSkipped(skipped, options, report);
  return report;
}

}  // namespace heddle
