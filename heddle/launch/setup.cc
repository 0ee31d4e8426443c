#include "heddle/launch/setup.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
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
  return found ? ntohs(address.sin_port) : 29500;
}

}  // namespace

Command InterpreterFor(const Options& options) {
  if (!options.is_module && !std::filesystem::is_directory(options.script))
    ReadFile(options.script);
  if (!options.shown_ranks.empty() && *options.shown_ranks.rbegin() >= options.ranks) {
    throw UsageError(fmt::format("a job of {} has no rank {}", Count(options.ranks, "rank"),
                                 *options.shown_ranks.rbegin()));
  }
  const std::string ranks = std::to_string(options.ranks);
  Command python{.argv = {options.python}, .environment = options.environment};
  python.environment.insert({{"WORLD_SIZE", ranks},
                             {"LOCAL_WORLD_SIZE", ranks},
                             {"ROLE_WORLD_SIZE", ranks},
                             {"GROUP_WORLD_SIZE", "1"},
                             {"GROUP_RANK", "0"},
                             {"ROLE_NAME", "default"},
                             {"MASTER_ADDR", "127.0.0.1"},
                             {"MASTER_PORT", std::to_string(FreePort())},
                             {"TORCHELASTIC_RUN_ID", "none"},
                             {"TORCHELASTIC_RESTART_COUNT", "0"},
                             {"TORCHELASTIC_MAX_RESTARTS", "0"},
                             {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                             // The usual check starts CUDA, which does not survive a fork.
                             {"PYTORCH_NVML_BASED_CUDA_CHECK", "1"}});
  if (options.ranks > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    python.environment["OMP_NUM_THREADS"] = "1";
  if (options.device == DeviceKind::kCpu) python.environment["CUDA_VISIBLE_DEVICES"] = "";
  // A compiled region has no modules left to watch.
  if (!options.record.empty()) python.environment["TORCHDYNAMO_DISABLE"] = "1";
  python.environment["HEDDLE_SCRIPT"] = options.is_module ? "" : options.script;
  return python;
}

void BeginRecording(const Options& options) {
  namespace fs = std::filesystem;
  const Path& folder = options.record;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw UsageError(fmt::format("cannot make {}: {}", folder.string(), error.message()));
  const bool is_earlier_one = fs::exists(folder / "recording.json");
  std::vector<Path> stale;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!is_earlier_one)
      throw UsageError(
          fmt::format("--record: {} is neither empty nor an earlier recording", folder.string()));
    const std::string name = entry.path().filename();
    for (const char* pattern : {"rank[0-9]*.jsonl", "rank[0-9]*-[0-9]*.safetensors"}) {
      if (fnmatch(pattern, name.c_str(), 0) == 0) stale.push_back(entry.path());
    }
  }
  for (const Path& file : stale) fs::remove(file);
  WriteFileAtomically(folder / "recording.json",
                      fmt::format("{{\"schema\": 1, \"ranks\": {}}}\n", options.ranks));
  for (int rank = 0; rank < options.ranks; ++rank)
    WriteFile(folder / fmt::format("rank{}.jsonl", rank), "");
}

std::vector<std::string> Preloads() {
  const Path package = pyhost::PackageFolder();
  return {package / "_boot.py", "torch", "heddle._launch.patches", "heddle._launch.warm_up"};
}

std::string PreludeFor(const Options& options, int rank, const std::string& board,
                       const Path& scratch) {
  using pyhost::Literal;
  const auto list = [](const auto& words) {
    std::string text;
    for (const std::string& word : words) text += Literal(word) + ",";
    return "[" + text + "]";
  };
  const std::string record =
      options.record.empty()
          ? "None"
          : fmt::format("({}, {}, {}, {})",
                        Literal(std::filesystem::absolute(options.record).string()),
                        options.record_steps, list(options.record_only),
                        options.record_bytes / options.ranks);
  return fmt::format(
      "{}from heddle._launch.rank import Rank\n"
      "run = Rank(ATTACHED, rank={}, board={}, scratch={}, is_module={:d}, needs_gpu={:d}, "
      "timeout={}, strict={:d}, checks={}, sharded={}, tells_calls={:d}, record={}).run\n",
      pyhost::PackagePrelude(), rank, Literal(board), Literal(scratch.string()), options.is_module,
      options.device == DeviceKind::kCuda, options.timeout.value_or(0), options.strict,
      list(options.checks), list(options.sharded), options.summary || !options.trace.empty(),
      record);
}

}  // namespace heddle::launch
