#include "heddle/compare/dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/compare/archives.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/text.h"
#include "heddle/report/json.h"

namespace heddle::compare {
namespace {

namespace fs = std::filesystem;

// Mapping a file for each of its tensors takes longer than comparing small ones.
constexpr size_t kFewestTensorsKeptMapped = 64;

std::vector<Path> ShardsOf(const Path& index) {
  const std::string text = ReadFile(index);
  RequireShallowJson(text);
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw UsageError(OneLine(index.string()) + " is not valid JSON");
  const auto is_name = [](const nlohmann::json& value) { return value.is_string(); };
  if (!json.contains("weight_map") || !std::ranges::all_of(json["weight_map"], is_name))
    throw UsageError(OneLine(index.string()) + " is no checkpoint's index, with a weight_map");
  std::set<Path> shards;
  for (const nlohmann::json& name : json["weight_map"])
    shards.insert(index.parent_path() / name.get<std::string>());
  return {shards.begin(), shards.end()};
}

// Names such as .bin are used for much else, so there the first bytes decide.
bool MayHoldTensors(const Path& file) {
  const std::string extension = Lower(file.extension().string());
  if (extension == ".npy" || extension == ".safetensors" || extension == ".npz") return true;
  std::error_code error;
  const bool has_bytes = fs::is_regular_file(file, error) && fs::file_size(file, error) > 0;
  return std::set<std::string>{".pt", ".pth", ".bin", ".ckpt"}.contains(extension) && has_bytes &&
         IsArchive(MappedFile(file).bytes);
}

}  // namespace

Dump::Dump(const Path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  std::vector<Path> files{path};
  if (is_folder) files = FilesUnder(path);
  if (!is_folder && Lower(path.extension().string()) == ".json") files = ShardsOf(path);
  const auto relative = [&](const Path& file) {
    return is_folder ? file.lexically_relative(path) : Path();
  };
  std::vector<Path> archives;
  for (const Path& file : files) {
    ThrowIfInterrupted();
    if (is_folder && !MayHoldTensors(file)) {
      skipped_.push_back(relative(file));
      continue;
    }
    const MappedFile mapped(file);
    if (IsArchive(mapped.bytes)) {
      archives.push_back(file);
      continue;
    }
    std::vector<StoredTensor> tensors = ReadTensors(mapped);
    for (StoredTensor& tensor : tensors) {
      if (is_folder && tensors.size() < kFewestTensorsKeptMapped) mapped.Release(tensor);
    }
    Add(std::move(tensors), relative(file), !mapped.bytes.starts_with("\x93NUMPY"));
  }
  if (!archives.empty()) {
    std::vector<std::vector<StoredTensor>> all = ReadArchives(archives, scratch_.emplace().path());
    for (size_t index = 0; index < all.size(); ++index) {
      const bool is_bare = all[index].size() == 1 && all[index][0].name.empty();
      if (is_bare) all[index][0].name = archives[index].stem();
      Add(std::move(all[index]), relative(archives[index]), !is_bare);
    }
  }
  if (tensors_.empty())
    throw UsageError(OneLine(path.string()) + " holds no tensors in a form that heddle reads");
}

void Dump::Add(std::vector<StoredTensor> tensors, const Path& relative, bool are_named) {
  const std::string stem = Path(relative).replace_extension();
  for (StoredTensor& tensor : tensors) {
    if (!are_named && !stem.empty()) tensor.name = stem;
    prefixes_.push_back(are_named && !stem.empty() ? stem + "/" : "");
    tensors_.push_back(std::move(tensor));
  }
}

std::vector<StoredTensor> Dump::Named() const {
  std::vector<StoredTensor> named = tensors_;
  for (size_t index = 0; index < named.size(); ++index)
    named[index].name.insert(0, prefixes_[index]);
  SortByName(named);
  const auto twin = std::ranges::adjacent_find(named, {}, &StoredTensor::name);
  if (twin != named.end())
    throw UsageError(
        fmt::format("two tensors of one side have the name '{}'", OneLine(twin->name)));
  return named;
}

std::vector<StoredTensor> Dump::NamedWithoutFiles() const {
  std::vector<StoredTensor> named = tensors_;
  // Only shards in one folder make up a checkpoint.
  for (size_t index = 0; index < named.size(); ++index) {
    const Path folder = Path(prefixes_[index]).parent_path().parent_path();
    named[index].name = folder / named[index].name;
  }
  SortByName(named);
  if (std::ranges::adjacent_find(named, {}, &StoredTensor::name) != named.end()) named.clear();
  return named;
}

}  // namespace heddle::compare
