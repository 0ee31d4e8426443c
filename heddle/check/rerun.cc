#include "heddle/check/rerun.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::check {

std::string RerunCommand(const Request& request, const NamedSizes& pins) {
  CheckOptions options = request.as_written;
  // What heddle has assumed is spelt out.
  if (options.call.empty() && request.signature.call)
    options.call = request.signature.call->ToString();
  if (options.dtype.empty() && request.signature.precision)
    options.dtype = request.signature.precision->ToString();
  for (const auto& [name, value] : pins)
    options.shape += fmt::format("{}{}={}", options.shape.empty() ? "" : ",", name, value);

  std::vector<std::string> words{"heddle", "check"};
  if (!options.kernel.empty()) words.push_back(options.kernel);
  const auto add = [&](const char* flag, std::string_view value) {
    if (!value.empty()) words.insert(words.end(), {flag, std::string(value)});
  };
  add("--op", options.op);
  add("--problem", options.problem.string());
  add("--reference", options.reference);
  for (const std::string& argument : options.arguments) add("--arg", argument);
  for (const std::string& output : options.outputs) add("--out", output);
  add("--make-inputs", options.make_inputs);
  if (request.kernel) {
    for (const harness::Override& one : request.kernel->overrides) add("--vary", one.ToString());
  }
  add("--call", options.call);
  add("--shape", options.shape);
  add("--dtype", options.dtype);
  add("--layout", options.layout);
  add("--activation", options.activation);
  add("--mesh", options.mesh);
  add("--device", options.device ? Name(*options.device) : "");
  if (options.pointers) add("--pointers", options.pointers == DeviceKind::kCpu ? "host" : "device");
  for (const std::string& flag : options.compiler_flags) words.push_back("--flag=" + flag);
  for (const Path& source : options.extra_sources) add("--source", source.string());
  add("--grid", options.grid);
  add("--block", options.block);
  add("--shared", options.shared);
  add("--inputs", options.inputs.string());
  add("--atol", options.atol ? fmt::format("{}", *options.atol) : "");
  add("--rtol", options.rtol ? fmt::format("{}", *options.rtol) : "");
  if (!options.gradients) words.emplace_back("--no-grad");
  if (options.huge) words.emplace_back("--huge");
  if (options.time) words.emplace_back("--time");
  add("--timeout", options.timeout ? fmt::format("{}", *options.timeout) : "");
  add("--seed", options.seed != 0 ? std::to_string(options.seed) : "");
  if (options.thorough) words.emplace_back("--thorough");
  return ShellJoin(words);
}

}  // namespace heddle::check
