#include "heddle/compare/archives.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/process.h"
#include "heddle/core/text.h"
#include "heddle/pyhost/host.h"
#include "heddle/report/json.h"

namespace heddle::compare {
namespace {

StoredTensor ReadEntry(const Json& entry, const MappedFile& file) {
  const int64_t start = entry.at("start");
  const int64_t size = entry.at("size");
  if (start < 0 || size < 0 || size > std::ssize(file.bytes) - start)
    throw UsageError("it is cut short");
  const std::string_view bytes = file.bytes.substr(start, size);
  if (!entry.contains("dtype")) return ParseNpy(bytes, file.owner);
  StoredTensor tensor{.shape = entry.at("shape"), .strides = entry.at("strides")};
  if (tensor.shape.size() != tensor.strides.size()) throw UsageError("its strides are damaged");
  StoredTensor before{.shape = {entry.at("offset").get<int64_t>()}, .strides = {1}};
  for (StoredTensor* one : {&tensor, &before}) one->SetType(entry.at("dtype").get<std::string>());
  if (tensor.Extent() > 0 && tensor.Extent() > size - before.Extent())
    throw UsageError("it reaches beyond its storage");
  tensor.data = {file.owner, reinterpret_cast<const std::byte*>(bytes.data()) +
                                 std::min(before.Extent(), size)};
  return tensor;
}

std::vector<StoredTensor> ReadEntries(const Json& listed, const Path& path, const Path& unpacked) {
  std::vector<StoredTensor> tensors;
  std::string name;
  try {
    if (listed.contains("error")) throw UsageError(listed["error"].get<std::string>());
    std::map<bool, MappedFile> files;
    for (const Json& entry : listed.at("tensors")) {
      name = entry.at("name");
      const bool is_unpacked = entry.at("is_unpacked");
      const MappedFile& file =
          files.try_emplace(is_unpacked, is_unpacked ? unpacked : path).first->second;
      tensors.push_back(ReadEntry(entry, file));
      tensors.back().name = name;
      file.Release(tensors.back());
    }
  } catch (const std::exception& error) {
    throw UsageError(
        OneLine(fmt::format("cannot read {}: {}{}", path.string(),
                            name.empty() ? "" : "tensor '" + name + "': ", error.what())));
  }
  return tensors;
}

}  // namespace

bool IsArchive(std::string_view bytes) {
  // Before PyTorch 1.6, a pickle of a number of ten bytes came first.
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6") ||
         (bytes.starts_with('\x80') && Contains(bytes.substr(0, 32), "\x8a\x0a\x6c\xfc\x9c"));
}

std::vector<std::vector<StoredTensor>> ReadArchives(const std::vector<Path>& paths,
                                                    const Path& scratch) {
  std::string names;
  for (const Path& path : paths) names += path.string() + '\0';
  WriteFile(scratch / "paths", names);
  const char* chosen = std::getenv("HEDDLE_PYTHON");
  const std::string python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  const CommandResult result =
      RunCommand({.argv = {python, "-I", pyhost::PackageFolder() / "_archives.py", scratch}},
                 Deadline::Never());
  if (!result.status.ok()) {
    throw UsageError(fmt::format("cannot read {}: {} {}: {}", OneLine(paths[0].string()), python,
                                 result.status.Describe(), OneLine(LastLines(result.output, 1))));
  }
  const Json index = Json::parse(ValidUtf8(ReadFile(scratch / "index.json")), nullptr, false);
  if (!index.is_array())
    throw UsageError(
        fmt::format("cannot read {}: a name in it is no text", OneLine(paths[0].string())));
  std::vector<std::vector<StoredTensor>> all;
  for (const Path& path : paths)
    all.push_back(ReadEntries(index.at(all.size()), path, scratch / "data"));
  return all;
}

}  // namespace heddle::compare
