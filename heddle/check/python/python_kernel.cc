#include "heddle/check/python/python_kernel.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

// Loading may compile an extension, and the first call at each shape a kernel.
constexpr double kLoadSeconds = 900;
constexpr double kCompileSeconds = 120;
constexpr double kInterpreterSeconds = 10;

constexpr std::string_view kCompilerFolders[] = {"/triton/compiler/", "/tilelang/engine/",
                                                 "/torch/_dynamo/convert_frame.py",
                                                 "/numba/core/compiler.py", "<frozen importlib"};

// The process that asked for the check. It is never ended from here.
class Caller final : public Child {
 public:
  Wake Await(Deadline deadline, int descriptor) override {
    return WaitReadable({descriptor}, deadline) == 0 ? Wake::kReadable : Wake::kDeadline;
  }

 private:
  void Stop() noexcept override { status_ = ExitStatus{}; }
};

std::string Listed(const Shape& values) {
  std::string text;
  for (const int64_t value : values) text += fmt::format("{} ", value);
  return text;
}

void AddScalars(const Problem& problem, std::vector<std::string>& request) {
  for (const auto& [name, size] : problem.sizes)
    request.push_back(fmt::format("size {} {}", name, size));
}

}  // namespace

Path FileOf(const std::string& function) {
  const size_t end = function.rfind(".py:");
  return end == std::string::npos ? function : function.substr(0, end + 3);
}

bool IsPythonFunction(const Path& kernel) { return FileOf(kernel).extension() == ".py"; }

PythonKernel::PythonKernel(const CheckOptions& options, std::string function, int caller,
                           Progress& progress)
    : WorkerKernel(options, progress), function_(std::move(function)), caller_(caller) {
  if (caller < 0) {
    const std::string source = ReadFile(FileOf(function_));
    std::vector<std::string> modules{pyhost::PackageFolder() / "_boot.py"};
    if (Contains(source, "torch")) modules.emplace_back("torch");
    Command python{.argv = {options.python},
                   .environment = {{"PYTORCH_NVML_BASED_CUDA_CHECK", "1"}}};
    if (options.device == DeviceKind::kCpu || CudaDeviceCount() == 0)
      python.environment["TRITON_INTERPRET"] = "1";
    host_.emplace(python, modules, Deadline::After(kLoadSeconds));
    lane_ = host_->OpenLane();
  }
  progress.Status("loading " + function_);
  Start();
}

void PythonKernel::Start() {
  if (caller_ >= 0) {
    channel_.emplace(Descriptor(dup(caller_)));
    worker_ = std::make_unique<Caller>();
  } else {
    auto [ours, theirs] = Channel::Pair();
    worker_ = std::make_unique<pyhost::Script>(
        *lane_, std::filesystem::current_path(), std::vector<std::string>{FileOf(function_)},
        pyhost::PackagePrelude() +
            "from heddle._check.worker import serve_file\nrun = lambda main: "
            "serve_file(ATTACHED[0])\n",
        std::vector{theirs.descriptor()});
    channel_ = std::move(ours);
  }
  std::vector<std::string> request{
      "load", FileOf(function_),
      function_.substr(std::min(FileOf(function_).native().size() + 1, function_.size())),
      options_.op};
  if (function_ == options_.kernel)
    request.insert(request.end(), options_.settings.begin(), options_.settings.end());
  const Reply reply = Ask(request, kLoadSeconds);
  if (reply.end != Outcome::End::kReturned)
    throw UsageError(fmt::format("cannot load {}: {}", function_, reply.text));
  facts_.clear();
  for (const std::string_view fact : Split(reply.text, " ")) facts_.emplace_back(fact);
  required_arguments_ = static_cast<int>(ParseInteger(facts_[0], "the worker's reply"));
}

bool PythonKernel::Takes(std::string_view name) const {
  return std::count(facts_.begin(), facts_.end(), name) > 0;
}

DeviceKind PythonKernel::preferred_device() const {
  return Takes("+gpu") && CudaDeviceCount() > 0 ? DeviceKind::kCuda : DeviceKind::kCpu;
}

double PythonKernel::SecondsFor(const Problem& problem) const {
  return WorkerKernel::SecondsFor(problem) + (options_.timeout ? 0 : kInterpreterSeconds);
}

std::string PythonKernel::ReadRemark(std::string text) {
  results_seen_ =
      std::max(results_seen_, static_cast<int>(ParseInteger(text, "the worker's reply")));
  return {};
}

// The worker prints its stack shortly before the deadline, in faulthandler's words.
bool PythonKernel::TakeOwnOutput(std::string& output) const {
  const size_t threads = output.rfind(")!\nThread 0x");
  const size_t start = output.rfind("Timeout (", threads);
  if (threads == std::string::npos || start == std::string::npos) return false;
  const std::string stack = output.substr(start);
  output.resize(start);
  return std::ranges::any_of(kCompilerFolders,
                             [&](std::string_view folder) { return Contains(stack, folder); });
}

std::vector<Shape> PythonKernel::ShapesOfResults(const Problem& problem, DeviceKind device) {
  std::vector<std::string> request{"measure", fmt::format("device {}", Name(device))};
  for (int index = 0; index < problem.input_count(); ++index) {
    const Role& role = problem.roles[index];
    request.push_back(fmt::format("tensor {} {} 0 {}", role.name, Name(role.dtype),
                                  Listed(role.ShapeAt(problem.sizes))));
  }
  AddScalars(problem, request);
  for (const auto& [name, value] : problem.settings)
    request.push_back(fmt::format("real {} {}", name, value));
  const Reply reply = Ask(request, kLoadSeconds);
  if (reply.end != Outcome::End::kReturned)
    throw UsageError(fmt::format("cannot run {}: {}", function_, reply.text));
  std::vector<Shape> shapes;
  for (const std::string_view shape : Split(reply.text, ";")) shapes.push_back(ParseShape(shape));
  return shapes;
}

std::vector<std::string> PythonKernel::CallRequest(const Problem& problem, const Arena& arena,
                                                   const Surroundings& surroundings) const {
  std::vector<std::string> request{
      "call", fmt::format("view {}", static_cast<int>(surroundings.view)),
      surroundings.prefill ? fmt::format("prefill {}", *surroundings.prefill) : "prefill"};
  // The caller's own process may have another use for faulthandler.
  request.push_back(fmt::format("deadline {} {} {:d}", SecondsFor(problem),
                                options_.timeout ? 0 : kCompileSeconds, caller_ < 0));
  request.push_back(fmt::format("result {}", options_.result));
  for (const Argument& argument : call_->arguments) {
    if (argument.kind == Argument::Kind::kSetting) {
      request.push_back(fmt::format(
          "real {} {}", argument.name,
          problem.Setting(argument.name,
                          call_->operation->DefaultSetting(argument.name, problem.sizes))));
    }
    if (argument.kind != Argument::Kind::kTensor) continue;
    const int index = problem.IndexOf(argument.name);
    const Role& role = problem.roles[index];
    Shape stored;
    for (const int dim : call_->layouts[index]) stored.push_back(problem.size(role.dims[dim]));
    request.push_back(fmt::format("tensor {} {} {} {}", role.name, Name(role.dtype),
                                  arena.OffsetOf(index), Listed(stored)));
  }
  AddScalars(problem, request);
  return request;
}

}  // namespace heddle::check
