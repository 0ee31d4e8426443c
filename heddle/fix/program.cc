#include "heddle/fix/program.h"

#include <algorithm>
#include <functional>
#include <set>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// The one of `headers` that a line of `includer` names in quotes, or an empty path.
Path IncludedBy(std::string_view line, const Path& includer, const std::vector<Path>& headers) {
  const std::vector<std::string_view> parts = Split(line, "\"");
  if (parts.size() < 3 || ReplaceAll(Trim(parts[0]), " ", "") != "#include") return {};
  Path beside = RealPath(includer.parent_path() / parts[1]);
  if (std::ranges::count(headers, beside) > 0) return beside;
  const auto found = std::ranges::find_if(headers, [&](const Path& header) {
    return header.string().ends_with("/" + std::string(parts[1]));
  });
  return found == headers.end() ? Path() : *found;
}

}  // namespace

Program::Program(const std::vector<Path>& paths, syntax::Language language)
    : language_(language),
      separator_(std::string(language == syntax::Language::kPython ? "#" : "//") +
                 " heddle 6f1d0c52: the next file begins\n") {
  size_t size = ReadFile(paths.back(), kMostBytes).size();
  for (const Path& path : paths) {
    const size_t more = path == paths.back() ? 0 : std::filesystem::file_size(path);
    if (size + more > kMostBytes) continue;
    size += more;
    const std::string bytes = ReadFile(path, kMostBytes);
    const File& file = files_.emplace_back(File{RealPath(path), bytes, syntax::Encoding(bytes)});
    text_ += (files_.size() > 1 ? separator_ : "") + file.encoding.Decode(bytes);
  }
}

std::vector<std::string> Program::Split(std::string_view text) const {
  std::vector<std::string> parts;
  while (parts.size() + 1 < files_.size()) {
    const size_t end = text.find(separator_);
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator_.size());
  }
  parts.emplace_back(text);
  return parts;
}

std::vector<int64_t> Program::FirstLines(std::string_view text) const {
  std::vector<int64_t> lines{0};
  for (const std::string& part : Split(text))
    lines.push_back(lines.back() + std::ranges::count(part, '\n') + 1);
  lines.pop_back();
  return lines;
}

Program::Place Program::Locate(std::string_view text, size_t offset) const {
  const int64_t line = std::ranges::count(text.substr(0, offset), '\n');
  const std::vector<int64_t> first = FirstLines(text);
  const size_t file = std::ranges::upper_bound(first, line) - first.begin() - 1;
  return {file, line - first[file] + 1};
}

bool IsLocal(const Path& file, const Path& kernel) {
  return IsWithin(file, RealPath(".")) || IsWithin(file, RealPath(kernel).parent_path());
}

std::vector<Path> WithLocalHeaders(const Path& kernel, const std::vector<Path>& headers) {
  std::vector<Path> local;
  for (const Path& header : headers) {
    if (IsLocal(RealPath(header), kernel)) local.push_back(RealPath(header));
  }
  std::vector<Path> ordered;
  std::set<Path> seen{RealPath(kernel)};
  const std::function<void(const Path&)> visit = [&](const Path& file) {
    const std::string text = ReadFile(file);
    for (const std::string_view line : Split(text, "\r\n")) {
      const Path header = IncludedBy(line, file, local);
      if (!header.empty() && seen.insert(header).second) visit(header);
    }
    ordered.push_back(file);
  };
  visit(RealPath(kernel));
  return ordered;
}

std::string InlineEditedHeaders(const Program& program, std::string_view text) {
  const std::vector<std::string> texts = program.Split(text);
  const std::vector<std::string> originals = program.Split(program.text());
  if (std::equal(texts.begin(), texts.end() - 1, originals.begin())) return texts.back();
  // The others go in too, since any of them may include an edited one.
  std::vector<Path> paths;
  for (const Program::File& file : program.files()) paths.push_back(file.path);
  std::set<size_t> seen{paths.size() - 1};
  std::string whole;
  const std::function<void(size_t)> append = [&](size_t file) {
    std::vector<std::string_view> lines = Split(texts[file], "\n");
    lines.pop_back();
    for (const std::string_view line : lines) {
      const size_t header =
          std::ranges::find(paths, IncludedBy(line, paths[file], paths)) - paths.begin();
      if (header < paths.size() && seen.insert(header).second) append(header);
      if (header == paths.size() && Trim(line) != "#pragma once") whole.append(line) += '\n';
    }
  };
  append(paths.size() - 1);
  return whole;
}

}  // namespace heddle::fix
