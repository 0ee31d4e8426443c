#include "heddle/harness/python_kernel.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "heddle/core/confinement.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/harness/protocol.h"
#include "heddle/ops/registry.h"
#include "heddle/pyhost/stacks.h"

namespace heddle::harness {
namespace {

// Loading may compile an extension, and the first call at each shape a kernel.
constexpr double kLoadSeconds = 900;
constexpr double kCompileSeconds = 120;
// Triton's interpreter, and Python itself, are far slower than a compiled loop.
constexpr double kInterpreterSeconds = 10;

constexpr std::string_view kCompilerFolders[] = {"/triton/compiler/", "/tilelang/engine/",
                                                 "/torch/_dynamo/convert_frame.py",
                                                 "/numba/core/compiler.py", "<frozen importlib"};

// The process that asked for the check. It is never ended from here.
class ParentProcess final : public Child {
 public:
  Wake Await(Deadline deadline, int descriptor) override {
    return WaitReadable({descriptor}, deadline) == 0 ? Wake::kReadable : Wake::kDeadline;
  }

 private:
  void Stop() noexcept override { status_ = ExitStatus{}; }
};

// A function that is checked against a reference may use any operation's words, so the worker gets
// those of all.
void AddVocabulary(Json& request) {
  std::map<std::string, std::string> keywords;
  std::set<std::string> flags;
  std::set<std::string> scalars;
  std::set<std::string> tensors;
  for (const ops::Operation* operation : ops::AllOperations()) {
    const ops::OperationSpec& spec = operation->spec();
    for (const auto& [name, spellings] : spec.keywords) {
      for (const std::string& spelling : spellings) keywords[spelling] = name;
    }
    for (const ops::SizeSpec& size : spec.sizes) {
      if (size.is_flag) flags.insert(size.name);
    }
    for (const ops::Setting& setting : spec.settings) scalars.insert(setting.name);
    for (const ops::Role& role : spec.roles) {
      if (const auto found = spec.aliases.find(role.name); found != spec.aliases.end())
        tensors.insert(found->second.begin(), found->second.end());
    }
  }
  scalars.insert(flags.begin(), flags.end());
  for (const std::string& name : scalars) keywords[name] = name;
  // "scale" is a number in attention, and a tensor in a norm.
  std::erase_if(scalars, [&](const std::string& name) { return tensors.contains(name); });
  request["keywords"] = keywords;
  request["flags"] = flags;
  request["scalars"] = scalars;
}

std::vector<TensorForm> FormsFromJson(const Json& reply, const std::string& field) {
  std::vector<TensorForm> forms;
  for (const Json& one : reply.value(field, Json::array())) {
    TensorForm& form = forms.emplace_back(TensorForm{
        .dtype = ParseDType(one.at("dtype").get<std::string>()), .name = one.value("name", "")});
    for (const int64_t size : one.at("shape")) form.shape.push_back(size);
    if (form.shape.empty()) form.shape = {1};
  }
  return forms;
}

bool IsInCompiler(const pyhost::Frame& frame) {
  return std::ranges::any_of(kCompilerFolders,
                             [&](std::string_view folder) { return Contains(frame.file, folder); });
}

// A function that is never told the window would be blamed for ignoring it.
void RequireParametersForExtras(const ops::Signature& signature, const Abilities& abilities) {
  for (const ops::Argument& argument : signature.arguments) {
    const std::string& name = argument.name;
    if (argument.is_pointer() || !ops::ExtrasOf(*signature.operation).contains(name)) continue;
    const bool is_given = argument.kind == ops::Argument::Kind::kSize
                              ? !signature.rule(name).is_free()
                              : signature.base.settings.contains(name);
    if (is_given || !abilities.parameters || abilities.parameters->contains(name)) continue;
    throw UsageError(fmt::format(
        "--call passes {0}, but the function has no parameter of that name. Wrap it in one that "
        "has, or if the value is built in, give it with --shape {0}=N.",
        name));
  }
}

bool NeedsTorch(const KernelFile& file) {
  return file.path.extension() != ".py" || Contains(ReadFile(file.path), "torch");
}

// A kernel and its reference share one, and so wait for PyTorch once. It ends with its last kernel,
// or with its thread.
std::shared_ptr<pyhost::Host> SharedHostFor(const KernelFile& file, const WorkerOptions& options) {
  using Key =
      std::tuple<std::string, bool, bool, const Confinement*, std::map<std::string, std::string>>;
  thread_local std::map<Key, std::weak_ptr<pyhost::Host>> hosts;
  std::weak_ptr<pyhost::Host>& known = hosts[{
      options.python, NeedsTorch(file), options.device == DeviceKind::kCpu && CudaDeviceCount() > 0,
      options.confinement, options.environment}];
  std::shared_ptr<pyhost::Host> host = known.lock();
  if (!host) {
    host = StartHostFor(file, options);
    host->AwaitImports(Deadline::After(kLoadSeconds));
    known = host;
  }
  return host;
}

Json AsJson(const std::map<Path, std::string>& edited) {
  Json list = Json::array();
  for (const auto& [file, text] : edited)
    list.push_back({{"file", BytesAsJson(file.string())}, {"text", text}});
  return list;
}

}  // namespace

std::shared_ptr<pyhost::Host> StartHostFor(const KernelFile& file, const WorkerOptions& options) {
  std::vector<std::string> modules{pyhost::PackageFolder() / "_boot.py"};
  if (NeedsTorch(file)) modules.emplace_back("torch");
  Command python{.argv = {options.python}, .environment = {{"PYTORCH_NVML_BASED_CUDA_CHECK", "1"}}};
  if (options.device == DeviceKind::kCpu || CudaDeviceCount() == 0)
    python.environment["TRITON_INTERPRET"] = "1";
  // Threads that spin between small operators take twenty times as long on a busy machine.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) python.environment["OMP_WAIT_POLICY"] = "PASSIVE";
  python.environment.insert(options.environment.begin(), options.environment.end());
  if (options.confinement != nullptr) python = options.confinement->Confine(python, 0);
  return std::make_shared<pyhost::Host>(python, modules);
}

PythonKernel::PythonKernel(KernelFile file, WorkerOptions options, Progress& progress,
                           std::shared_ptr<pyhost::Host> host)
    : WorkerKernel(std::move(file), std::move(options), progress), host_(std::move(host)) {
  if (file_.socket < 0) {
    if (!host_) host_ = SharedHostFor(file_, options_);
    lane_ = host_->OpenLane();
  }
  progress.Status("loading " + file_.ToString());
  Start();
}

void PythonKernel::Start() {
  if (file_.socket >= 0) {
    channel_.emplace(Descriptor(dup(file_.socket)));
    worker_ = std::make_unique<ParentProcess>();
  } else {
    auto [ours, theirs] = Channel::Pair();
    worker_ = std::make_unique<pyhost::Script>(
        *lane_, std::filesystem::current_path(), std::vector<std::string>{file_.path},
        pyhost::PackagePrelude() +
            "from heddle._check.worker import serve_file\nrun = lambda main: "
            "serve_file(ATTACHED[0])\n",
        std::vector{theirs.descriptor()});
    channel_ = std::move(ours);
  }
  Json request{{"request", "load"},           {"file", BytesAsJson(file_.path.string())},
               {"function", file_.function},  {"operation", options_.operation},
               {"overrides", Json::object()}, {"edited", AsJson(file_.edited)}};
  for (const Override& one : file_.overrides) request["overrides"][one.name] = one.value;
  if (!file_.maker_path.empty())
    request["maker"] = {{"file", BytesAsJson(file_.maker_path.string())},
                        {"function", file_.maker_function}};
  if (!file_.problem.empty()) request["problem"] = BytesAsJson(file_.problem.string());
  AddVocabulary(request);
  const Json reply = Require(request, kLoadSeconds, "load");
  abilities_ = AbilitiesFromJson(reply.at("abilities"));
  for (const std::string& notice : reply.at("notices").get<std::vector<std::string>>()) {
    if (notices_.insert(notice).second) progress_.Notice(notice);
  }
  required_ = reply.at("required").get<std::set<std::string>>();
}

DeviceKind PythonKernel::ChooseDevice() const {
  if (options_.device) return *options_.device;
  return abilities_.can_use_gpu && CudaDeviceCount() > 0 ? DeviceKind::kCuda : DeviceKind::kCpu;
}

std::string PythonKernel::CompleteSignature(ops::SignatureOptions& options) const {
  if (options.call) RequireParametersForExtras(ops::MakeSignature(options), abilities_);
  if (options.call || options.operation == nullptr) return {};
  const ops::Prototype call =
      ops::WithExtras(*options.operation, required_).CallWithInputs(abilities_.required_inputs);
  if (call != options.operation->spec().usual_call) options.call = call;
  return {};
}

double PythonKernel::SecondsFor(const ops::Problem& problem) const {
  return WorkerKernel::SecondsFor(problem) + (options_.timeout ? 0 : kInterpreterSeconds);
}

void PythonKernel::CompleteRunRequest(Json& request) const {
  request["compile_seconds"] = options_.timeout ? 0 : kCompileSeconds;
  // The caller's own process may have another use for faulthandler.
  request["dump_stack"] = file_.socket < 0;
  request["watch"] = is_watched_;
  if (!is_watched_) return;
  // The worker first tries to end the run itself.
  constexpr double kSecondsToNotice = 1;
  request["soft_seconds"] = request["seconds"];
  request["seconds"] = request["seconds"].get<double>() + kSecondsToNotice;
}

// The worker prints its stack shortly before the deadline, in faulthandler's words.
bool PythonKernel::TakeOwnOutput(std::string& output) const {
  const size_t threads = output.rfind(")!\nThread 0x");
  const size_t start = output.rfind("Timeout (", threads);
  if (threads == std::string::npos || start == std::string::npos) return false;
  const std::vector<pyhost::Stack> stacks = pyhost::ParseThreadDump(output.substr(start));
  output.resize(start);
  return std::ranges::any_of(
      stacks, [](const pyhost::Stack& stack) { return std::ranges::any_of(stack, IsInCompiler); });
}

Measurement PythonKernel::Measure(const ops::Problem& problem, DeviceKind device) {
  Json request = MeasureRequest(problem);
  request["device"] = Name(device);
  const Json reply = Require(request, kLoadSeconds);
  return {FormsFromJson(reply, "results"), FormsFromJson(reply, "parameters"),
          FormsFromJson(reply, "inputs"), reply.value("operations", 0.0),
          reply.value("why_invalid", "")};
}

Outcome PythonKernel::MakeInputs(const ops::Problem& problem, const ops::Inputs& drawn,
                                 const InputRecipe& recipe) {
  const Json make{
      {"seed", recipe.seed}, {"kind", recipe.kind}, {"new_weights", recipe.new_weights}};
  return RunWith(problem, drawn, {}, {{"make", make}});
}

std::vector<std::pair<std::string, int64_t>> PythonKernel::SizesOfProblem() {
  const Json reply = Require({{"request", "describe"}}, kLoadSeconds, "load");
  std::vector<std::pair<std::string, int64_t>> sizes;
  for (const auto& [name, value] : reply.at("sizes").items()) sizes.emplace_back(name, value);
  return sizes;
}

void PythonKernel::Switch(std::map<Path, std::string> edited) {
  file_.edited = std::move(edited);
  // Without a worker, the next run starts one.
  try {
    if (worker_) Require({{"request", "reload"}, {"edited", AsJson(file_.edited)}}, kSetupSeconds);
  } catch (const UsageError&) {
    worker_.reset();  // A module that registers operators cannot be run twice in one process.
  }
}

Json PythonKernel::Trace(const ops::Problem& problem, const ops::Inputs& inputs,
                         const BufferSetup& buffers) {
  RunWith(problem, inputs, buffers, {{"trace", true}});
  return worker_ ? Require({{"request", "trace"}}) : Json::object();
}

}  // namespace heddle::harness
