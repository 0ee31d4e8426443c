#include "heddle/harness/protocol.h"

#include "heddle/harness/stopwatch.h"

namespace heddle::harness {
namespace {

std::string_view AccessName(ops::Access access) {
  constexpr std::string_view kNames[] = {"in",        "inout",  "scratch", "cotangent",
                                         "parameter", "result", "left",    "gradient"};
  return kNames[static_cast<int>(access)];
}

Json TensorAsJson(const std::string& name, DType dtype, const Shape& shape,
                  std::string_view access) {
  return {{"kind", "tensor"},
          {"name", name},
          {"dtype", Name(dtype)},
          {"shape", std::vector<int64_t>(shape.begin(), shape.end())},
          {"access", access}};
}

Json RealAsJson(DType dtype, double value) {
  return {{"kind", "real"}, {"dtype", Name(dtype)}, {"value", value}};
}

}  // namespace

void SendJson(const Channel& channel, const Json& json, int attachment) {
  channel.Send({json.dump(-1, ' ', false, Json::error_handler_t::replace)}, attachment);
}

std::optional<JsonMessage> ReceiveJson(const Channel& channel) {
  std::optional<Channel::Message> message = channel.Receive();
  if (!message || message->fields.size() != 1) return std::nullopt;
  Json json = Json::parse(message->fields[0], nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return std::nullopt;
  return JsonMessage{std::move(json), std::move(message->attachment)};
}

Json BytesAsJson(std::string_view bytes) {
  return std::vector<uint8_t>(bytes.begin(), bytes.end());
}

std::string BytesFromJson(const Json& json) {
  const auto bytes = json.get<std::vector<uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

Json AbilitiesAsJson(const Abilities& abilities) {
  return {{"takes_views", abilities.takes_views},
          {"runs_in_parallel", abilities.runs_in_parallel},
          {"can_use_gpu", abilities.can_use_gpu},
          {"can_be_sanitized", abilities.can_be_sanitized},
          {"can_delay_side_work", abilities.can_delay_side_work},
          {"is_interpreted", abilities.is_interpreted},
          {"takes_weights", abilities.takes_weights},
          {"has_autograd", abilities.has_autograd},
          {"parameters", abilities.parameters ? Json(*abilities.parameters) : Json()},
          {"required_inputs", abilities.required_inputs}};
}

Abilities AbilitiesFromJson(const Json& json) {
  Abilities abilities{.has_fences = true,
                      .takes_views = json.at("takes_views"),
                      .runs_in_parallel = json.at("runs_in_parallel"),
                      .can_use_gpu = json.at("can_use_gpu"),
                      .can_be_sanitized = json.at("can_be_sanitized"),
                      .can_delay_side_work = json.at("can_delay_side_work"),
                      .is_interpreted = json.at("is_interpreted"),
                      .takes_weights = json.at("takes_weights"),
                      .has_autograd = json.at("has_autograd"),
                      .required_inputs = json.at("required_inputs")};
  if (!json.at("parameters").is_null())
    abilities.parameters = json.at("parameters").get<std::set<std::string>>();
  return abilities;
}

Json ReadingAsJson(const Reading& reading) {
  return {{"seconds", reading.seconds}, {"left_running", reading.left_running}};
}

Reading ReadingFromJson(const Json& json) {
  return {.seconds = json.value("seconds", 0.0),
          .left_running = json.value("left_running", 0.0),
          .operations = json.value("operations", 0.0),
          .was_interpreted = json.value("was_interpreted", false)};
}

Json StopwatchFields(int64_t arena_bytes, DeviceKind device) {
  const Json stopwatch{{"bytes", arena_bytes},
                       {"flush_bytes", Stopwatch::BytesToFlush(device)},
                       {"lead", Stopwatch::kFlushesOfLead}};
  // The image is copied over the gaps too, so they must stay readable.
  return {{"stopwatch", stopwatch}, {"gaps", Json::array()}};
}

Json RunRequest(const ops::Signature& signature, const ops::Problem& problem, const Arena& arena,
                const BufferSetup& buffers) {
  const bool padded = buffers.view == BufferSetup::View::kSliced;
  Json arguments = Json::array();
  for (const ops::Argument& argument : signature.arguments) {
    if (argument.kind == ops::Argument::Kind::kTensor) {
      const int index = problem.IndexOf(argument.name);
      const ops::Role& role = problem.roles[index];
      Shape stored;
      for (const int dim : signature.layouts[index]) stored.push_back(problem.size(role.dims[dim]));
      arguments.push_back(TensorAsJson(role.name, role.dtype, stored, AccessName(role.access)));
      arguments.back()["of"] = role.of;
      arguments.back()["position"] = role.position;
      arguments.back()["offset"] = arena.OffsetOf(role.name);
      arguments.back()["row_stride"] = signature.RowStride(index, problem, padded);
    } else if (argument.kind == ops::Argument::Kind::kBuffer) {
      const Shape shape = argument.ShapeAt(problem.sizes);
      arguments.push_back(TensorAsJson(argument.name, argument.dtype, shape, "scratch"));
      arguments.back()["offset"] = arena.OffsetOf(argument.name);
      arguments.back()["row_stride"] = shape.back();
    } else if (argument.is_real()) {
      arguments.push_back(RealAsJson(argument.dtype, signature.RealValue(argument, problem)));
      if (argument.kind == ops::Argument::Kind::kSetting) arguments.back()["name"] = argument.name;
    } else {
      arguments.push_back(
          {{"kind", "integer"}, {"value", signature.IntegerValue(argument, problem, padded)}});
    }
  }
  return {{"request", "run"},
          {"arguments", arguments},
          {"sizes", problem.sizes},
          {"gaps", arena.GapOffsets()},
          {"view", Name(buffers.view)},
          {"delay_side_work", buffers.delays_side_work},
          {"count_operations", buffers.meter == Meter::kOperations}};
}

Json MeasureRequest(const ops::Problem& problem) {
  Json arguments = Json::array();
  for (int index = 0; index < problem.input_count(); ++index) {
    const ops::Role& role = problem.roles[index];
    arguments.push_back(
        TensorAsJson(role.name, role.dtype, role.ShapeAt(problem.sizes), AccessName(role.access)));
    arguments.back()["fill"] = role.range ? role.range->highest.Evaluate(problem.sizes) : 1;
  }
  for (const auto& [name, value] : problem.settings) {
    arguments.push_back(RealAsJson(DType::kF64, value));
    arguments.back()["name"] = name;
  }
  return {{"request", "measure"}, {"arguments", arguments}, {"sizes", problem.sizes}};
}

}  // namespace heddle::harness
