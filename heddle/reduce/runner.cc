#include "heddle/reduce/runner.h"

#include <fmt/format.h>

#include <csignal>

#include "heddle/core/files.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::reduce {
namespace {

constexpr double kWatchSeconds = 0.05;
constexpr double kImportSeconds = 300;

std::vector<Path> With(std::vector<Path> paths, const Path& more) {
  paths.push_back(more);
  return paths;
}

}  // namespace

Runner::Runner(const ReduceOptions& options, const std::vector<Path>& outputs,
               std::string_view source, Progress& progress)
    : options_(options),
      confinement_(options.confinement, std::filesystem::absolute(options.source).parent_path(),
                   options.jobs + 1),
      neighbours_(options.source, With(outputs, confinement_.scratch().parent_path()),
                  fmt::format("{} {} {} {} {}", source, options.cmd, options.still_passes,
                              Join(options.arguments, " "),
                              options.test.empty() ? "" : ReadFile(options.test))),
      memory_cap_(options.memory_cap.value_or(UsableMemory() / 2 / options.jobs)) {
  if (!confinement_.notice().empty()) progress.Notice(confinement_.notice());
  for (int lane = 0; lane < options.jobs; ++lane)
    workspaces_.emplace_back(neighbours_, confinement_.scratch() / std::to_string(lane));
}

std::string Runner::backend() const {
  if (runs_python()) return forking_ ? "runner" : "subproc";
  return options_.test.empty() ? "cmd" : "test";
}

Command Runner::CommandIn(int lane, const Path& folder, std::vector<std::string> argv) const {
  // Unbuffered, Python's two streams keep their order, and a crash loses nothing.
  return confinement_.Confine({.argv = std::move(argv),
                               .folder = folder,
                               .environment = {{"PWD", folder},
                                               {"PYTHONUNBUFFERED", "1"},
                                               {"PYTHONDONTWRITEBYTECODE", "1"},
                                               {"PYTHON_COLORS", "0"}}},
                              lane);
}

void Runner::StartHost(const std::vector<std::string>& modules) {
  lanes_.clear();
  confinement_.Reset(options_.jobs);
  host_.emplace(CommandIn(options_.jobs, confinement_.scratch() / "tmp", {options_.python}),
                modules, Deadline::After(kImportSeconds));
  for (int lane = 0; lane < options_.jobs; ++lane) lanes_.push_back(host_->OpenLane());
}

void Runner::StartForking(const std::vector<std::string>& modules, Progress& progress) {
  StartHost(modules);
  for (const std::string& module : host_->left_out_for_cuda()) {
    progress.Notice(fmt::format("Importing {} starts CUDA, so each test imports it anew.", module));
  }
  forking_ = true;
}

void Runner::StopForking() {
  forking_ = false;
  lanes_.clear();
  host_.reset();
}

const Path& Runner::Prepare(int lane, std::string_view file) {
  confinement_.Reset(lane);
  workspaces_[lane].Prepare(options_.source.filename(), file);
  return workspaces_[lane].folder();
}

std::vector<std::string> Runner::ScriptArguments() const {
  const std::string name = options_.source.filename();
  std::vector<std::string> argv{name.starts_with('-') ? "./" + name : name};
  argv.insert(argv.end(), options_.arguments.begin(), options_.arguments.end());
  return argv;
}

// Memory is watched rather than limited, because CUDA and ASan reserve terabytes of addresses.
CommandResult Runner::Supervise(Child& child, double seconds) {
  ++starts_;
  const Deadline deadline = Deadline::After(seconds);
  std::string excess;
  while (excess.empty() && !deadline.expired() &&
         child.Await(Deadline::After(std::min(kWatchSeconds, deadline.seconds_left()))) ==
             Child::Wake::kDeadline) {
    if (ResidentMemory(child.pid()) > memory_cap_)
      excess = FormatBytes(memory_cap_) + " of memory; see --memory";
    if (child.output().total_bytes() > output_cap_)
      excess = FormatBytes(output_cap_) + " of output";
  }
  const bool hung = child.Await(Deadline::After(0)) == Child::Wake::kDeadline;
  // An interrupt makes Python say where it was.
  if (hung && options_.hang) kill(-child.pid(), SIGINT);
  ExitStatus status = child.Finish(Deadline::After(hung && options_.hang ? 0.3 : 0));
  if (hung) status = excess.empty() ? ExitStatus{.timed_out = true} : ExitStatus{.signal = SIGKILL};
  std::string output = child.output().Take();
  if (!excess.empty()) output += "\n[heddle ended it, for using over " + excess + "]\n";
  most_output_ = std::max<int64_t>(most_output_, child.output().total_bytes());
  return {status, std::move(output)};
}

CommandResult Runner::RunShell(int lane, std::string_view file, const std::string& command,
                               double seconds) {
  const Path& folder = Prepare(lane, file);
  Process process(CommandIn(
      lane, folder,
      {"/bin/sh", "-c",
       ReplaceAll(command, "{}", ShellQuote((folder / options_.source.filename()).string()))}));
  return Supervise(process, seconds);
}

CommandResult Runner::RunForked(int lane, std::string_view file, const std::string& prelude,
                                double seconds) {
  const Path& folder = Prepare(lane, file);
  pyhost::Script script(lanes_[lane], folder, ScriptArguments(), prelude, {},
                        confinement_.SandboxOf(lane));
  return Supervise(script, seconds);
}

CommandResult Runner::Run(int lane, std::string_view file, double seconds) {
  return forking_ ? RunForked(lane, file, "", seconds) : RunFresh(lane, file, seconds);
}

CommandResult Runner::RunFresh(int lane, std::string_view file, double seconds) {
  if (!options_.cmd.empty())
    return RunShell(lane, file, Join({options_.cmd, ShellJoin(options_.arguments)}, " "), seconds);
  std::vector<std::string> argv = ScriptArguments();
  if (options_.test.empty()) {
    argv.insert(argv.begin(), options_.python);
  } else {
    // Through a shell, which also runs a script that has no #! line.
    argv[0] = std::filesystem::absolute(options_.test);
    argv.insert(argv.begin(), {"/bin/sh", "-c", R"("$0" "$@")"});
  }
  Process process(CommandIn(lane, Prepare(lane, file), argv));
  return Supervise(process, seconds);
}

CommandResult Runner::RunControl(int lane, std::string_view file, double seconds) {
  return RunShell(lane, file, options_.still_passes, seconds);
}

std::pair<CommandResult, std::string> Runner::RunTraced(std::string_view file,
                                                        std::string_view mode, double seconds) {
  if (!host_) StartHost({});
  const Path facts = confinement_.scratch() / "facts";
  WriteFile(facts, "");
  CommandResult run = RunForked(0, file, pyhost::TracerPrelude(mode, facts), seconds);
  return {std::move(run), ReadFile(facts)};
}

}  // namespace heddle::reduce
