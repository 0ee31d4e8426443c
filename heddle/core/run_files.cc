#include "heddle/core/run_files.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHeadBytes = 400;
constexpr int kMostNumberedNames = 1000;

[[noreturn]] void Refuse(const Path& output, std::string_view reason) {
  throw UsageError(fmt::format("cannot write {}: {}", output.string(), reason));
}

bool IsSame(const Path& one, const Path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored) || RealPath(one) == RealPath(other);
}

// A link inside the folder counts, wherever it leads.
bool IsInside(const Path& file, const Path& folder) {
  return IsWithin(RealPath(file), RealPath(folder)) ||
         IsWithin(RealPath(fs::absolute(file).parent_path()), RealPath(folder));
}

// A pipe or a device, such as /dev/null, keeps nothing that could be lost.
bool IsStream(const Path& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

std::string InputClash(const Path& output, OutputKind kind, const Path& input) {
  std::error_code ignored;
  if (IsStream(output)) return {};
  if (IsSame(output, input)) return "it is the input " + input.string();
  if (kind == OutputKind::kFolder && IsInside(input, output))
    return "it holds the input " + input.string();
  if (kind != OutputKind::kFolder && fs::exists(output, ignored) && IsInside(output, input))
    return "it is part of the input " + input.string();
  return {};
}

void RequireEarlierReport(const Path& file, OutputKind kind) {
  struct Format {
    const char* name;
    const char* start;
  };
  static const std::map<OutputKind, Format> kFormats{
      {OutputKind::kJson, {"JSON report", R"re(\{\s*"schema": ?\d+,\s*"(command|testcases)")re"}},
      {OutputKind::kHtml, {"HTML report", R"(<!doctype html>\n.*\n.*\n<title>heddle)"}},
      {OutputKind::kTrace, {"trace", R"(\{\s*"schema": ?\d+,\s*"traceEvents")"}},
      {OutputKind::kPrometheus, {"file of metrics", "# HELP heddle_"}},
      {OutputKind::kCsv, {"table of results", R"(measurement_id, .*, result \[GB/s\])"}}};
  std::error_code ignored;
  if (!kFormats.contains(kind) || !fs::is_regular_file(file, ignored) ||
      fs::is_empty(file, ignored))
    return;
  std::string head(kHeadBytes, '\0');
  std::ifstream(file).read(head.data(), std::ssize(head));
  const Format& format = kFormats.at(kind);
  if (std::regex_search(head, std::regex(format.start), std::regex_constants::match_continuous))
    return;
  Refuse(file, fmt::format("it exists, and is not an earlier {} of heddle's. Name another file.",
                           format.name));
}

// The rights that a file may have which is made from `input`.
fs::perms ReadersOf(const Path& input) {
  struct stat status {};
  if (IsStream(input) || stat(input.c_str(), &status) != 0 || (status.st_mode & S_IROTH) != 0)
    return fs::perms::mask;
  const bool group_reads = (status.st_mode & S_IRGRP) != 0 && status.st_gid == getegid();
  return group_reads ? fs::perms::owner_all | fs::perms::group_all : fs::perms::owner_all;
}

// A source or a picture has no room for a mark, so the cache remembers what heddle has written.
Path ReceiptFor(const Path& file) {
  return CacheFolder("written") / Fingerprint(RealPath(file).string());
}

bool IsAsHeddleWroteIt(const Path& file) {
  try {
    return !fs::is_symlink(file) && ReadFile(ReceiptFor(file)) == Fingerprint(ReadFile(file));
  } catch (const UsageError&) {
    return false;
  }
}

}  // namespace

void RunFiles::Reads(const Path& input) {
  if (input.empty()) return;
  for (const Output& output : outputs_) {
    const std::string clash = InputClash(output.path, output.kind, input);
    if (!clash.empty()) Refuse(output.path, clash);
  }
  inputs_.push_back(input);
  allowed_ &= ReadersOf(input);
  std::error_code error;
  for (fs::recursive_directory_iterator part(input, error), end; part != end; part.increment(error))
    allowed_ &= ReadersOf(part->path());
}

void RunFiles::ReadsNamedIn(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    std::vector<std::string_view> names = Split(word, " \t\n=,;&|<>()'\"");
    names.push_back(word);
    for (const std::string_view name : names) {
      std::error_code ignored;
      if (fs::is_regular_file(name, ignored)) Reads(name);
    }
  }
}

std::string RunFiles::Clash(const Output& output) const {
  for (const Path& input : inputs_) {
    std::string clash = InputClash(output.path, output.kind, input);
    if (!clash.empty()) return clash;
  }
  for (const Output& other : outputs_) {
    if (IsStream(other.path)) continue;
    if (IsSame(output.path, other.path)) return "it is another output of this run";
    if (other.kind == OutputKind::kFolder && IsInside(output.path, other.path))
      return fmt::format("it lies in {}, which this run fills", other.path.string());
    if (output.kind == OutputKind::kFolder && IsInside(other.path, output.path))
      return fmt::format("it holds {}, another output of this run", other.path.string());
  }
  return {};
}

void RunFiles::Writes(const Path& output, OutputKind kind) {
  if (output.empty()) return;
  const std::string clash = Clash({output, kind});
  if (!clash.empty()) Refuse(output, clash);
  if (kind != OutputKind::kFolder) RequireWritable(output);
  RequireEarlierReport(output, kind);
  outputs_.push_back({output, kind});
}

Path RunFiles::Choose(const Path& wanted) {
  if (const auto known = chosen_.find(wanted); known != chosen_.end()) return known->second;
  for (int number = 1; number <= kMostNumberedNames; ++number) {
    Path name = wanted;
    if (number > 1) name.replace_extension(fmt::format("{}{}", number, wanted.extension().c_str()));
    std::error_code ignored;
    const bool is_taken = fs::exists(fs::symlink_status(name, ignored)) && !IsAsHeddleWroteIt(name);
    if (is_taken || !Clash({name, OutputKind::kResult}).empty()) continue;
    Writes(name, OutputKind::kResult);
    return chosen_[wanted] = name;
  }
  Refuse(wanted, "that name is taken, and so is each numbered one");
}

void RunFiles::Write(const Path& output, std::string_view bytes) const {
  WriteFileAtomically(output, bytes, allowed_);
  if (std::none_of(chosen_.begin(), chosen_.end(),
                   [&](const auto& entry) { return entry.second == output; }))
    return;
  try {
    WriteFile(ReceiptFor(output), Fingerprint(bytes));
  } catch (const Error&) {
    return;  // Without a receipt, the next run leaves the file alone and takes another name.
  }
}

void RunFiles::MakeFolder(const Path& folder) const {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && allowed_ != fs::perms::mask)
    fs::permissions(folder, ~allowed_ & fs::perms::all, fs::perm_options::remove, error);
  if (error) throw UsageError(fmt::format("cannot make {}: {}", folder.string(), error.message()));
}

std::string NumberedNameNotice(const Path& wanted, const Path& chosen) {
  return fmt::format("The name {} is taken by another file, so heddle wrote {}.", wanted.string(),
                     chosen.string());
}

}  // namespace heddle
