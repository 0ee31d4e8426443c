#include "heddle/diff/recordings/recording.h"

#include <fmt/format.h>

#include <fstream>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/report/json.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;
using Tensors = std::vector<std::pair<std::string, Pieces>>;

constexpr int kFormatVersion = 1;
constexpr int kMostRanks = 1 << 16;

Json Parse(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) throw UsageError("it is nested too deeply");
    return true;
  };
  return Json::parse(text, limit_depth, /*allow_exceptions=*/false);
}

std::string KeyOf(Kind kind, const std::string& module, int number) {
  return fmt::format("{} {} {}", static_cast<int>(kind), number, module);
}

Piece ReadPiece(const Json& json, const Path& folder, int rank) {
  Piece piece{
      .rank = rank,
      .file = folder / fmt::format("rank{}-{}.safetensors", rank, json.at("file").get<int>()),
      .start = json.at("start"),
      .dtype = ParseDType(Lower(json.at("dtype").get<std::string>())),
      .shape = json.at("shape")};
  NumElements(piece.shape);
  if (!json.contains("whole")) return piece;
  piece.placed = {json.at("whole"), json.at("offset"), json.at("partial"),
                  json.value("repeat", false)};
  const Shape& whole = piece.placed->whole;
  const Shape& offset = piece.placed->offset;
  bool fits = whole.size() == piece.shape.size() && offset.size() == whole.size();
  for (size_t dim = 0; fits && dim < whole.size() && NumElements(piece.shape) > 0; ++dim)
    fits = offset[dim] >= 0 && whole[dim] >= 0 && offset[dim] <= whole[dim] - piece.shape[dim];
  // An uneven from_local claims a shape that its piece does not fit.
  if (!fits) piece.placed.reset();
  return piece;
}

void AddPieces(const Json& named, const Path& folder, int rank, Tensors& tensors) {
  for (const auto& item : named.items()) {
    auto found = std::find_if(tensors.begin(), tensors.end(),
                              [&](const auto& tensor) { return tensor.first == item.key(); });
    if (found == tensors.end()) found = tensors.insert(found, {item.key(), {}});
    found->second.push_back(ReadPiece(item.value(), folder, rank));
  }
}

Moment ReadHeading(const Json& line, Kind kind) {
  Moment moment{.kind = kind,
                .module = line.value("module", ""),
                .type = line.value("class", ""),
                .call = line.value("call", 0),
                .step = line.value("step", 0)};
  moment.key =
      KeyOf(kind, moment.module, kind == Kind::kParameterGradients ? moment.step : moment.call);
  if (kind != Kind::kGradient) return moment;
  for (const Json& use : line.at("uses"))
    moment.uses.push_back({use.at(0), use.at(1), use.at(2) == "input", use.at(3)});
  // Only a tensor's first use is sure to have the whole of its gradient.
  const Use& first = moment.uses.at(0);
  moment.module = first.module;
  moment.key =
      KeyOf(kind, fmt::format("{} {} {}", first.is_input, first.name, first.module), first.call);
  return moment;
}

// Why a rank's recording ends.
enum class Stop : uint8_t { kDone, kSteps, kSize, kFailure };

Stop StopOf(const Json& end) {
  if (end.contains("stop"))
    return static_cast<Stop>(Choose(end.at("stop").get<std::string>(),
                                    {"done", "steps", "size", "failure"}, "the stop"));
  // Recordings of release 0.1 say it only in words.
  const std::string reason = end.at("reason");
  if (reason.starts_with("rank ")) return Stop::kFailure;
  if (reason.starts_with("it has reached its size")) return Stop::kSize;
  return reason.empty() ? Stop::kDone : Stop::kSteps;
}

}  // namespace

Tensor Piece::Load() const {
  const int64_t bytes = NumElements(shape) * SizeOf(dtype);
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (error || start < 0 || start > size - bytes)
    throw UsageError(fmt::format("cannot read {}: it is missing or cut short", file.string()));
  const Tensor tensor(LogicalGpu::Host(), shape, dtype == DType::kBool ? DType::kU8 : dtype);
  // Read rather than mapped, so that memory goes back with each tensor.
  if (!std::ifstream(file, std::ios::binary).seekg(start).read(tensor.data<char>(), bytes))
    throw UsageError("cannot read " + file.string());
  return tensor;
}

const Pieces* Named(const Tensors& tensors, std::string_view name) {
  for (const auto& [own, pieces] : tensors) {
    if (own == name) return &pieces;
  }
  return nullptr;
}

bool Recording::IsAt(const Path& folder) {
  std::error_code error;
  return std::filesystem::exists(folder / "recording.json", error);
}

Recording::Recording(const Path& given) {
  // A launcher that was killed has not moved its recording into the place of the earlier one.
  const Path folder = IsAt(given / ".next") ? given / ".next" : given;
  const Path file = folder / "recording.json";
  const Json heading = Parse(ReadFile(file, 1 << 20));
  const auto number = [&](const char* key) {
    return heading.contains(key) && heading[key].is_number_integer() ? heading[key].get<int64_t>()
                                                                     : 0;
  };
  if (number("schema") > kFormatVersion) {
    throw UsageError(fmt::format("{} has format {}, and this heddle reads up to {}", file.string(),
                                 number("schema"), kFormatVersion));
  }
  if (number("schema") < 1 || number("ranks") < 1 || number("ranks") > kMostRanks)
    throw UsageError(file.string() + " does not describe a recording");
  ranks_ = static_cast<int>(number("ranks"));
  for (int rank = 0; rank < ranks_; ++rank) ReadRank(folder, rank);
  if (moments_.empty())
    throw UsageError(folder.string() + " holds no call of a module; see --record-only");
}

void Recording::ReadRank(const Path& folder, int rank) {
  const Path file = folder / fmt::format("rank{}.jsonl", rank);
  const std::string text = ReadFile(file);
  const std::vector<std::string_view> lines = Split(text, "\n");
  std::vector<int> open;
  Stop stop = Stop::kFailure;
  std::string ending = fmt::format("rank {} did not reach its end", rank);
  for (size_t number = 0; number < lines.size(); ++number) {
    try {
      const Json line = Parse(lines[number]);
      // A crash may leave half a line at the end.
      if (Trim(lines[number]).empty() || (line.is_discarded() && number + 1 == lines.size()))
        continue;
      if (!line.is_object()) throw UsageError("it is no JSON object");
      const std::string event = line.at("event");
      if (line.value("tf32", false)) used_tf32_ = true;
      if (event == "end") {
        ending = line.at("reason");
        stop = StopOf(line);
        continue;
      }
      const auto kind = static_cast<Kind>(Choose(
          event, {"enter", "exit", "reduction", "gradient", "parameter_gradients"}, "the event"));
      if (kind == Kind::kReduction && rank > 0) continue;
      Moment read = ReadHeading(line, kind);
      if (kind == Kind::kReduction) read.key = fmt::format("reduction {}", number);
      const auto [place, is_new] = positions_.emplace(read.key, static_cast<int>(moments_.size()));
      const int position = place->second;
      if (is_new) moments_.push_back(std::move(read));
      Moment& moment = moments_[position];
      AddPieces(line.value("tensors", Json::object()), folder, rank, moment.tensors);
      AddPieces(line.value("weights", Json::object()), folder, rank, moment.weights);
      if (kind == Kind::kExit) {
        // A module that raised has no exit.
        const std::string entry = KeyOf(Kind::kEnter, moment.module, moment.call);
        while (!open.empty() && moments_[open.back()].key != entry) open.pop_back();
        if (open.empty()) throw UsageError("it leaves a module that was not entered");
        moment.partner = open.back();
        moments_[open.back()].partner = position;
        open.pop_back();
      }
      if (kind == Kind::kEnter) open.resize(std::min(open.size(), line.at("depth").get<size_t>()));
      if (is_new && !open.empty()) moment.caller = open.back();
      if (kind == Kind::kEnter) open.push_back(position);
    } catch (const std::exception& error) {
      throw UsageError(
          fmt::format("cannot read {}, line {}: {}", file.string(), number + 1, error.what()));
    }
  }
  if (cut_short_.empty()) cut_short_ = ending;
  if (failure_.empty() && stop == Stop::kFailure) failure_ = ending;
  if (stop == Stop::kSize) is_full_ = true;
}

const Moment* Recording::Find(const std::string& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &moments_[found->second];
}

const Moment* Recording::FindCall(Kind kind, const std::string& module, int call) const {
  return Find(KeyOf(kind, module, call));
}

}  // namespace heddle::diff
