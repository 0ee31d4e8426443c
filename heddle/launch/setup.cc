#include "heddle/launch/setup.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "heddle/core/error.h"
#include "heddle/core/run_files.h"
#include "heddle/core/text.h"
#include "heddle/pyhost/host.h"

namespace heddle::launch {
namespace {

// For scripts that open a store of their own; the job needs none.
int FreePort() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const bool found =
      bind(probe.get(), generic, size) == 0 && getsockname(probe.get(), generic, &size) == 0;
  constexpr int kTorchrunsDefault = 29500;
  return found ? ntohs(address.sin_port) : kTorchrunsDefault;
}

std::map<std::string, std::string> TorchrunsVariables(const Options& options) {
  const std::string ranks = std::to_string(options.ranks);
  return {{"WORLD_SIZE", ranks},
          {"LOCAL_WORLD_SIZE", std::to_string(options.ranks_per_node())},
          {"ROLE_WORLD_SIZE", ranks},
          {"GROUP_WORLD_SIZE", std::to_string(options.nodes)},
          {"ROLE_NAME", "default"},
          {"MASTER_ADDR", "127.0.0.1"},
          {"MASTER_PORT", std::to_string(FreePort())},
          {"TORCHELASTIC_RUN_ID", "none"},
          {"TORCHELASTIC_RESTART_COUNT", "0"},
          {"TORCHELASTIC_MAX_RESTARTS", "0"},
          {"TORCHELASTIC_USE_AGENT_STORE", "False"}};
}

}  // namespace

Command InterpreterFor(const Options& options) {
  if (!options.is_module && !std::filesystem::is_directory(options.script))
    ReadFile(options.script);
  if (!options.shown_ranks.empty() && *options.shown_ranks.rbegin() >= options.ranks_per_node()) {
    throw UsageError(fmt::format("a {} of {} has no rank {}", options.nodes > 1 ? "node" : "job",
                                 Count(options.ranks_per_node(), "rank"),
                                 *options.shown_ranks.rbegin()));
  }
  if (options.spawns && (options.nodes > 1 || options.label || !options.shown_ranks.empty()))
    throw UsageError(
        "--spawns runs one script on one node, so it takes no --nnodes, --label or "
        "--local-ranks-filter");
  if (!options.like.empty() && options.record.empty())
    throw UsageError("--like prepares a run for `heddle diff`, so it needs --record");
  if (!options.like.empty() && RealPath(options.like) == RealPath(options.record))
    throw UsageError("--record would replace the recording that --like names");
  if (!options.like.empty() && !std::filesystem::exists(options.like / "recording.json"))
    throw UsageError(fmt::format("--like: {} is no recording", options.like.string()));
  Command python{.argv = {options.python}, .environment = options.environment};
  if (!options.spawns) python.environment.merge(TorchrunsVariables(options));
  python.environment["HEDDLE_LAYOUT"] =
      fmt::format("{}x{}", options.nodes, options.ranks_per_node());
  // The usual check starts CUDA, which does not survive a fork.
  python.environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1";
  if (options.ranks > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    python.environment["OMP_NUM_THREADS"] = "1";
  if (options.device == DeviceKind::kCpu) python.environment["CUDA_VISIBLE_DEVICES"] = "";
  // A compiled region has no modules left to watch.
  if (!options.record.empty() && !options.records_compiled)
    python.environment["TORCHDYNAMO_DISABLE"] = "1";
  python.environment["HEDDLE_RECORD"] = "";
  python.environment["HEDDLE_WATCH"] = "";
  python.environment["HEDDLE_SCRIPT"] = options.is_module ? "" : options.script;
  return python;
}

RunFiles FilesOf(const Options& options) {
  RunFiles files;
  if (!options.is_module) files.Reads(options.script);
  files.ReadsNamedIn(options.arguments);
  if (!options.like.empty()) files.Reads(options.like);
  files.Writes(options.trace, OutputKind::kTrace);
  files.Writes(options.record, OutputKind::kFolder);
  return files;
}

std::vector<std::string> Preloads() {
  const Path package = pyhost::PackageFolder();
  return {package / "_boot.py", "torch", "heddle._launch.warm_up"};
}

std::string PreludeFor(const Options& options, int rank, const std::string& board,
                       const Path& scratch, const Path& recording) {
  using pyhost::Literal;
  const auto list = [](const auto& words) {
    std::string text;
    for (const std::string& word : words) text += Literal(word) + ",";
    return "[" + text + "]";
  };
  const std::string record =
      recording.empty()
          ? "None"
          : fmt::format("({}, {}, {}, {})", Literal(std::filesystem::absolute(recording).string()),
                        options.record_steps, list(options.record_only),
                        options.record_bytes / options.ranks);
  return fmt::format(
      "{}from heddle._launch.runner import Runner\n"
      "from heddle._launch.settings import Settings\n"
      "run = Runner(ATTACHED, Settings(rank={}, ranks={}, ranks_per_node={}, "
      "has_virtual_local_rank={:d}, "
      "board={}, scratch={}, is_module={:d}, "
      "needs_gpu={:d}, "
      "timeout={}, strict={:d}, checks={}, sharded={}, logs_calls={:d}, record={}, "
      "memory={}, like={})).run\n",
      pyhost::PackagePrelude(), rank, options.ranks, options.ranks_per_node(),
      options.has_virtual_local_rank, Literal(board), Literal(scratch.string()), options.is_module,
      options.device == DeviceKind::kCuda, options.timeout.value_or(0), options.strict,
      list(options.checks), list(options.sharded), options.summary || !options.trace.empty(),
      record, options.memory,
      Literal(options.like.empty() ? "" : std::filesystem::absolute(options.like).string()));
}

}  // namespace heddle::launch
