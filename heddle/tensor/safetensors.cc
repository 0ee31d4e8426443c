#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/report/json.h"
#include "heddle/tensor/files.h"

namespace heddle {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

Shape IntegersOf(const nlohmann::json& entry, const char* key) {
  const auto natural = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  };
  if (!entry.contains(key) || !entry[key].is_array() ||
      !std::all_of(entry[key].begin(), entry[key].end(), natural)) {
    throw UsageError(fmt::format("its {} is no list of sizes", key));
  }
  return entry[key].get<Shape>();
}

StoredTensor ReadEntry(const nlohmann::json& entry, std::string_view body,
                       const std::shared_ptr<const void>& owner) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) throw UsageError("it has no dtype");
  StoredTensor tensor{.shape = IntegersOf(entry, "shape")};
  NumElements(tensor.shape);
  tensor.strides = ContiguousStrides(tensor.shape);
  tensor.SetType(Lower(entry["dtype"].get<std::string>()));
  const int64_t needed = tensor.Extent();
  const Shape span = IntegersOf(entry, "data_offsets");
  if (span.size() != 2 || span[1] - span[0] != needed) {
    throw UsageError(fmt::format("{}{} takes {} bytes, but its offsets are {}", Name(tensor.dtype),
                                 FormatShape(tensor.shape), needed, FormatShape(span)));
  }
  if (span[1] > std::ssize(body))
    throw UsageError(fmt::format("the file is cut short: it ends {} bytes too early",
                                 span[1] - std::ssize(body)));
  tensor.data = {owner, reinterpret_cast<const std::byte*>(body.data()) + span[0]};
  return tensor;
}

}  // namespace

std::vector<StoredTensor> ParseSafetensors(std::string_view bytes,
                                           const std::shared_ptr<const void>& owner) {
  if (bytes.size() < 10 || bytes[8] != '{')
    throw UsageError("it is neither a .npy nor a .safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (length > kLongestHeader || length > bytes.size() - 8)
    throw UsageError(fmt::format("its header of {} bytes is cut short or too long", length));
  RequireShallowJson(bytes.substr(8, length));
  const nlohmann::json header =
      nlohmann::json::parse(bytes.substr(8, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) throw UsageError("its header is not valid JSON");
  std::vector<StoredTensor> tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == "__metadata__") continue;
    try {
      tensors.push_back(ReadEntry(entry.value(), bytes.substr(8 + length), owner));
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("tensor '{}': {}", entry.key(), error.what()));
    }
    tensors.back().name = entry.key();
  }
  return tensors;
}

std::string ToSafetensors(const std::vector<std::pair<std::string, Tensor>>& tensors,
                          std::vector<int64_t>* offsets) {
  Json header{{"__metadata__", {{"heddle_format", "1"}}}};
  std::string body;
  for (const auto& [name, tensor] : tensors) {
    std::string dtype =
        fmt::format("{}{}", IsFloat8(tensor.dtype()) ? "f8_" : "", Name(tensor.dtype()));
    std::transform(dtype.begin(), dtype.end(), dtype.begin(), ::toupper);
    header[name] = {{"dtype", dtype},
                    {"shape", tensor.shape()},
                    {"data_offsets", {body.size(), body.size() + tensor.bytes()}}};
    if (tensor.numel() > 0) body.append(tensor.data<char>(), tensor.bytes());
  }
  std::string text = header.dump();
  const uint64_t length = RoundUp(std::ssize(text), 8);
  text.resize(length, ' ');
  for (size_t i = 0; offsets != nullptr && i < tensors.size(); ++i) {
    offsets->push_back(8 + length + header[tensors[i].first]["data_offsets"][0].get<int64_t>());
  }
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text + body;
}

}  // namespace heddle
