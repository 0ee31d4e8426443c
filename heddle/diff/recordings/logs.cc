#include "heddle/diff/recordings/logs.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/report/json.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;

constexpr int kFormatVersion = 2;
constexpr int kMostRanks = 1 << 16;

// A discarded value if it is no JSON.
Json Parse(std::string_view text) {
  RequireShallowJson(text);
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

Piece ReadForm(const Json& json, int rank) {
  Piece piece{.rank = rank,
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

class RankReader {
 public:
  RankReader(Path folder, int rank, Logs& logs)
      : folder_(std::move(folder)), rank_(rank), logs_(logs) {}

  RankLog Read() {
    const Path file = folder_ / fmt::format("rank{}.jsonl", rank_);
    const std::string text = ReadFile(file);
    const std::vector<std::string_view> lines = Split(text, "\n");
    for (size_t number = 0; number < lines.size(); ++number) {
      try {
        const Json line = Parse(lines[number]);
        // A crash may leave half a line at the end.
        if (Trim(lines[number]).empty() || (line.is_discarded() && number + 1 == lines.size()))
          continue;
        if (!line.is_object()) throw UsageError("it is no JSON object");
        ReadLine(line);
      } catch (const std::exception& error) {
        throw UsageError(
            fmt::format("cannot read {}, line {}: {}", file.string(), number + 1, error.what()));
      }
    }
    if (logs_.cut_short.empty()) logs_.cut_short = ending_;
    if (logs_.failure.empty() && stop_ == Stop::kFailure) logs_.failure = ending_;
    if (logs_.schema == 1 && stop_ <= Stop::kSteps) AddParametersWithoutGradients();
    return std::move(log_);
  }

 private:
  Piece ReadPiece(const Json& json) const {
    Piece piece = ReadForm(json, rank_);
    piece.file = folder_ / fmt::format("rank{}-{}.safetensors", rank_, json.at("file").get<int>());
    piece.start = json.at("start");
    return piece;
  }

  NamedPieces ReadNamed(const Json& line, const char* key) const {
    NamedPieces named;
    const Json items = line.value(key, Json::object());
    for (const auto& item : items.items()) named.push_back({item.key(), {ReadPiece(item.value())}});
    return named;
  }

  void ReadLine(const Json& line) {
    const std::string event = line.at("event");
    if (line.value("tf32", false)) logs_.facts.insert("tf32");
    if (event == "end") {
      ending_ = line.at("reason");
      stop_ = StopOf(line);
    } else if (event == "modules_end") {
      logs_.modules_end = line.at("reason");
    } else if (event == "fact") {
      logs_.facts.insert(line.at("fact").get<std::string>());
    } else if (event == "pass") {
      log_.passes.push_back({line.at("model"), line.at("step"), line.at("grad")});
    } else if (event == "start") {
      log_.starts.push_back(ReadStep(line, "weights", 2));
    } else if (event == "step") {
      log_.steps.push_back(ReadStep(line, "gradients", 7));
    } else if (event == "parameter_gradients") {
      AddGradients(line);
    } else if (event != "batch") {
      ReadEvent(line, static_cast<Kind>(
                          Choose(event, {"enter", "exit", "reduction", "gradient"}, "the event")));
    }
  }

  void ReadEvent(const Json& line, Kind kind) {
    Moment moment{.kind = kind,
                  .module = line.value("module", ""),
                  .type = line.value("class", ""),
                  .call = line.value("call", 0),
                  .step = line.value("step", 0),
                  .depth = kind == Kind::kEnter ? line.at("depth").get<int>() : 0,
                  .tensors = ReadNamed(line, "tensors"),
                  .weights = ReadNamed(line, "weights")};
    if (moment.depth < 0) throw UsageError("its depth is negative");
    int pass = static_cast<int>(log_.passes.size()) - 1;
    if (kind == Kind::kEnter) passes_of_calls_[{moment.module, moment.call}] = pass;
    if (kind == Kind::kGradient) {
      for (const Json& use : line.at("uses"))
        moment.uses.push_back({use.at(0), use.at(1), use.at(2) == "input", use.at(3)});
      moment.module = moment.uses.at(0).module;
      moment.call = moment.uses[0].call;
    }
    if (kind == Kind::kExit || kind == Kind::kGradient) {
      const auto entry = passes_of_calls_.find({moment.module, moment.call});
      if (entry == passes_of_calls_.end())
        throw UsageError("it names a call of a module that was not entered");
      pass = entry->second;
    }
    log_.events.push_back({std::move(moment), pass});
  }

  StepLog ReadStep(const Json& line, const char* wholes, int64_t columns) {
    if (line.contains("parameters")) {
      shards_ = std::make_shared<std::vector<Shard>>();
      for (const Json& one : line["parameters"]) {
        shards_->push_back({one.at("names"), ReadForm(one, rank_), one.value("group", -1)});
        if (shards_->back().names.empty()) throw UsageError("a parameter has no name");
      }
    }
    StepLog step{.number = line.value("step", 0),
                 .shards = shards_,
                 .summary = ReadPiece(line.at("summary")),
                 .settings = line.value("settings", std::vector<Settings>())};
    if (!shards_ || step.summary->shape != Shape{std::ssize(*shards_), columns})
      throw UsageError("its summary does not fit its parameters");
    for (const auto& [index, pieces] : ReadNamed(line, wholes))
      step.wholes[std::stoi(index)] = pieces[0];
    if (line.contains("losses")) step.losses = ReadPiece(line["losses"]);
    if (line.contains("norms")) step.norms = ReadPiece(line["norms"]);
    return step;
  }

  // Schema 1 has a line for each module's gradients, the last module's first.
  void AddGradients(const Json& line) {
    if (log_.steps.empty() || log_.steps.back().number != line.at("step"))
      log_.steps.push_back({line.at("step"), std::make_shared<std::vector<Shard>>()});
    StepLog& step = log_.steps.back();
    for (const auto& [name, pieces] : ReadNamed(line, "tensors")) {
      const ParameterName full{line.at("module"), name};
      const auto has_name = [&](const Shard& one) { return one.names[0] == full; };
      const auto at = std::ranges::find_if(*step.shards, has_name) - step.shards->begin();
      if (at == std::ssize(*step.shards)) step.shards->push_back({{full}, pieces[0]});
      step.wholes[static_cast<int>(at)] = pieces[0];
    }
  }

  // It shows those only among the weights of a module's entry.
  void AddParametersWithoutGradients() {
    std::set<ParameterName> names;
    for (const Event& event : log_.events) {
      for (const auto& [name, pieces] : event.moment.weights)
        names.emplace(event.moment.module, Split(name, "/")[0]);
    }
    for (const StepLog& step : log_.steps) {
      for (const Shard& shard : *step.shards) names.erase(shard.names[0]);
    }
    for (StepLog& step : log_.steps) {
      for (const ParameterName& name : names) step.shards->push_back({{name}, {.rank = rank_}});
    }
  }

  Path folder_;
  int rank_;
  Logs& logs_;
  RankLog log_;
  std::shared_ptr<std::vector<Shard>> shards_;
  std::map<std::pair<std::string, int>, int> passes_of_calls_;
  Stop stop_ = Stop::kFailure;
  std::string ending_ = fmt::format("rank {} did not reach its end", rank_);
};

}  // namespace

bool Logs::AreAt(const Path& folder) {
  std::error_code error;
  return std::filesystem::exists(folder / "recording.json", error);
}

Logs Logs::Read(const Path& given) {
  // A launcher that was killed has not moved its recording into the place of the earlier one.
  const Path folder = AreAt(given / ".next") ? given / ".next" : given;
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
  Logs logs{.schema = static_cast<int>(number("schema"))};
  if (logs.schema == 1) logs.facts.insert("reductions");
  for (int rank = 0; rank < number("ranks"); ++rank)
    logs.ranks.push_back(RankReader(folder, rank, logs).Read());
  const auto is_empty = [](const RankLog& log) { return log.events.empty() && log.steps.empty(); };
  if (std::ranges::all_of(logs.ranks, is_empty))
    throw UsageError(folder.string() + " holds no call of a module; see --record-only");
  return logs;
}

}  // namespace heddle::diff
