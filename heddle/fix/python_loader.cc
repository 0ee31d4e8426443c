// Loads candidates in Python: each worker runs the edited modules again, in place of the files.

#include <algorithm>

#include "heddle/check/sweep.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/fix/loader.h"
#include "heddle/harness/protocol.h"
#include "heddle/harness/python_kernel.h"

namespace heddle::fix {
namespace {

constexpr const char* kInterpret = "TRITON_INTERPRET";
constexpr size_t kMostLanes = 16;
constexpr size_t kMostLanesOnGpu = 6;
constexpr size_t kBatchOfLane = 8;
constexpr double kImportSeconds = 900;
// For a run. The interpreter's time follows the product of the sizes more than the work.
constexpr double kLeastSeconds = 0.5;
constexpr double kSecondsPerElement = 1e-3;
constexpr double kSecondsWithCompiler = 30;

Sort ParseSort(const std::string& name) {
  return static_cast<Sort>(Choose(name, {"mask", "integer", "real", "pointer"}, "a trace's sort"));
}

// Where candidates are screened. Triton's compiler takes a second for each, and its interpreter
// hundredths, so that is used beside a GPU too, wherever it shows the same fault.
std::vector<harness::WorkerOptions> WaysToScreen(const harness::WorkerOptions& confined,
                                                 DeviceKind device) {
  std::vector<harness::WorkerOptions> ways(device == DeviceKind::kCuda ? 3 : 1, confined);
  ways[0].device = DeviceKind::kCpu;
  ways[0].pointers.reset();
  for (size_t i = 1; i < ways.size(); ++i) ways[i].device = DeviceKind::kCuda;
  if (ways.size() > 1) ways[1].environment[kInterpret] = "1";
  return ways;
}

class PythonLoader final : public Loader {
 public:
  PythonLoader(const check::Checker& checker, harness::WorkerOptions confined,
               harness::WorkerOptions way, std::shared_ptr<pyhost::Host> host)
      : checker_(checker),
        file_(*checker.request().kernel),
        confined_(std::move(confined)),
        way_(std::move(way)),
        host_(std::move(host)) {
    const bool is_users_way =
        way_.device == checker.device().kind() && !way_.environment.contains(kInterpret);
    confined_.device = checker.device().kind();
    users_host_ = is_users_way ? host_ : harness::StartHostFor(file_, confined_);
    is_users_host_ready_ = is_users_way;
    host_->AwaitImports(Deadline::After(kImportSeconds));
    AddLane();
  }

  // Whether the examples fail here, and by aborting only if they did so in the check.
  bool Reproduces(Example example, bool aborts) {
    example.Calibrate(*lanes_[0], kSecondsWithCompiler);
    const Example::Result result = example.Run(*lanes_[0]);
    return result.badness > 0 && result.end != harness::Outcome::End::kRefused &&
           (aborts || result.has_returned());
  }

  void FindProgram(std::span<const Example> failing) {
    std::vector<Path> paths;
    std::vector<Json> traces;
    const bool is_module = file_.path.extension() != ".py";
    const Path own = is_module ? Path() : RealPath(file_.path);
    for (const Example& example : failing) {
      traces.push_back(TraceOf(example));
      for (const Json& file : traces.back().value("files", Json::array())) {
        const Path path = harness::BytesFromJson(file.at("file"));
        if (path != own && IsLocal(path, PackageOf(file_.path)) &&
            std::ranges::count(paths, path) == 0)
          paths.insert(paths.begin(), path);
      }
    }
    if (!is_module) paths.push_back(own);
    if (paths.empty())
      throw UsageError(file_.ToString() +
                       " runs no Python file in the current folder, so there is nothing to edit");
    program_.emplace(paths, syntax::Language::kPython);
    Trace unused;
    std::set<int64_t> lines;
    for (const Json& trace : traces) lines.merge(Read(trace, program_->text(), unused));
    FindEntries(lines);
    // Every later worker then starts with the libraries that the kernel needs.
    lanes_.clear();
    host_->Preload(traces[0].value("modules", std::vector<std::string>()),
                   Deadline::After(kImportSeconds));
    const size_t most = way_.device == DeviceKind::kCuda ? kMostLanesOnGpu : kMostLanes;
    while (lanes_.size() < std::min<size_t>(PoolThreads(), most)) AddLane();
  }

  const Program& program() const override { return *program_; }
  NameSet entries() const override { return entries_; }
  size_t batch() const override { return lanes_.size() * kBatchOfLane; }
  bool is_interpreted() const override { return lanes_[0]->abilities().is_interpreted; }
  double SecondsFor(const Example& example) const override {
    const bool compiles =
        way_.device == DeviceKind::kCuda && !way_.environment.contains(kInterpret);
    double product = 1;
    for (const auto& [_, size] : example.trial().problem.sizes)
      product *= static_cast<double>(std::max<int64_t>(size, 1));
    return compiles ? kSecondsWithCompiler
                    : std::min(kLeastSeconds + kSecondsPerElement * product, kSecondsWithCompiler);
  }

  void ForEach(const Source& source, std::span<const syntax::Edits> edits, Deadline deadline,
               const Visit& visit) override {
    ForEachOnLanes(lanes_.size(), edits.size(), deadline, [&](size_t lane, size_t index) {
      lanes_[lane]->Switch(Edited(Apply(source.tree().text(), edits[index]).bytes()));
      visit(index, *lanes_[lane]);
    });
  }

  std::unique_ptr<harness::WorkerKernel> Open(const std::string& text) override {
    if (!std::exchange(is_users_host_ready_, true))
      users_host_->AwaitImports(Deadline::After(kImportSeconds));
    harness::KernelFile file = file_;
    file.edited = Edited(text);
    auto kernel =
        std::make_unique<harness::PythonKernel>(file, confined_, Progress::Silent(), users_host_);
    kernel->Bind(checker_.signature(), checker_.device());
    return kernel;
  }

  bool sees_kernels() const override {
    return is_interpreted() || !Contains(program().text(), "triton");
  }

  std::set<int64_t> LinesRun(const Source& source,
                             std::span<const Example* const> examples) override {
    std::set<int64_t> lines;
    Trace unused;
    for (const Example* example : examples)
      lines.merge(Observe(source.tree().text().bytes(), *example, unused));
    return lines;
  }

  std::set<int64_t> Observe(const std::string& text, const Example& example,
                            Trace& trace) override {
    lanes_[0]->Switch(Edited(text));
    trace.sees_kernels = sees_kernels();
    return Read(TraceOf(example), text, trace);
  }

 private:
  // The outermost package that a file belongs to counts as its folder.
  static Path PackageOf(const Path& file) {
    Path inside = RealPath(file);
    while (std::filesystem::exists(inside.parent_path().parent_path() / "__init__.py") &&
           std::filesystem::exists(inside.parent_path() / "__init__.py") &&
           inside.has_relative_path())
      inside = inside.parent_path();
    return inside;
  }

  void AddLane() {
    auto kernel = std::make_unique<harness::PythonKernel>(file_, way_, Progress::Silent(), host_);
    kernel->Bind(checker_.signature(), GetDevice(*way_.device));
    kernel->Watch();
    lanes_.push_back(std::move(kernel));
  }

  std::map<Path, std::string> Edited(const std::string& text) const {
    std::map<Path, std::string> edited;
    const std::vector<std::string> texts = program_->Split(text);
    const std::vector<std::string> originals = program_->Split(program_->text());
    for (size_t i = 0; i < texts.size(); ++i) {
      if (texts[i] != originals[i]) edited[program_->files()[i].path] = texts[i];
    }
    return edited;
  }

  Json TraceOf(const Example& example) {
    lanes_[0]->Rebind(example.signature());
    lanes_[0]->set_timeout(kSecondsWithCompiler);
    try {
      return lanes_[0]->Trace(example.trial().problem, example.inputs(), example.trial().buffers);
    } catch (const UsageError&) {
      return Json::object();
    }
  }

  std::set<int64_t> Read(const Json& json, const std::string& text, Trace& trace) const {
    std::set<int64_t> lines;
    decltype(trace.values) values;
    const std::vector<int64_t> first_lines = program_->FirstLines(text);
    for (const Json& file : json.value("files", Json::array())) {
      const auto found = std::ranges::find(
          program_->files(), Path(harness::BytesFromJson(file.at("file"))), &Program::File::path);
      if (found == program_->files().end()) continue;
      const int64_t shift = first_lines[found - program_->files().begin()] - 1;
      for (const int64_t line : file.at("lines")) lines.insert(line + shift);
      for (const Json& value : file.at("values")) {
        const std::vector<int64_t> shape = value.at("shape");
        values[{value.at("function"), value.at("name")}].push_back(
            {value.at("line").get<int64_t>() + shift, ParseSort(value.at("sort")),
             Shape(shape.begin(), shape.end()), value.at("stands_for"),
             value.contains("number") ? std::optional(value["number"].get<int64_t>())
                                      : std::nullopt,
             value.value("strides", std::vector<int64_t>())});
      }
    }
    trace.values.merge(values);
    return lines;
  }

  // Of the definitions that have run, those that none of the others uses.
  void FindEntries(const std::set<int64_t>& lines) {
    const syntax::Tree tree(program_->text(), syntax::Language::kPython);
    const Outline outline(tree);
    const std::vector<size_t> starts = tree.text().LineStarts();
    std::set<const Outline::Definition*> executed;
    for (const int64_t line : lines) {
      if (line + 1 < std::ssize(starts)) executed.insert(outline.At(starts[line + 1] - 2));
    }
    executed.erase(nullptr);
    for (const Outline::Definition* definition : executed) {
      for (const std::string& name : definition->names) {
        if (std::ranges::none_of(executed, [&](const Outline::Definition* other) {
              return other != definition && other->words.contains(name);
            }))
          entries_.insert(name);
      }
    }
    if (!file_.function.empty())
      entries_.insert(DefinedName(file_.function, syntax::Language::kPython));
  }

  const check::Checker& checker_;
  const harness::KernelFile& file_;
  harness::WorkerOptions confined_;
  harness::WorkerOptions way_;
  std::shared_ptr<pyhost::Host> host_;
  std::shared_ptr<pyhost::Host> users_host_;  // On the device of the check, for a full one.
  bool is_users_host_ready_ = false;
  std::vector<std::unique_ptr<harness::PythonKernel>> lanes_;
  std::optional<Program> program_;
  NameSet entries_;
};

}  // namespace

std::shared_ptr<pyhost::Host> StartHostForCandidates(const harness::KernelFile& kernel,
                                                     harness::WorkerOptions confined) {
  confined.device = DeviceKind::kCpu;
  return harness::StartHostFor(kernel, confined);
}

std::unique_ptr<Loader> NewPythonLoader(const check::Checker& checker,
                                        const check::Verdict& verdict,
                                        const harness::WorkerOptions& confined,
                                        std::shared_ptr<pyhost::Host> host,
                                        std::span<const Example> failing, Progress& progress) {
  const bool aborts = verdict.reproductions[0].symptom == check::Symptom::kAborted;
  // A trial of --huge is too large to keep, and a small one runs the same files.
  std::vector<Example> small;
  if (failing.empty()) {
    const check::Trial first =
        check::FirstTrial(checker.signature(), checker.request(), checker.device());
    if (auto example = Example::Make(checker.signature(), first, checker.device(), false))
      small.push_back(std::move(*example));
    if (small.empty())
      throw UsageError(
          "fix needs a trial of at most 2^24 elements in each tensor; give smaller sizes with "
          "--shape");
    failing = small;
  }
  const std::vector<harness::WorkerOptions> ways = WaysToScreen(confined, checker.device().kind());
  for (size_t i = 0;; ++i) {
    const bool is_last = i + 1 == ways.size();
    try {
      if (i > 0) host = harness::StartHostFor(*checker.request().kernel, ways[i]);
      auto loader = std::make_unique<PythonLoader>(checker, confined, ways[i], host);
      if (is_last || loader->Reproduces(failing[0], aborts)) {
        loader->FindProgram(failing);
        return loader;
      }
    } catch (const UsageError&) {
      if (is_last) throw;
    }
    if (i + 2 == ways.size())
      progress.Notice(
          "The fault does not show in Triton's interpreter, so each candidate is compiled.");
  }
}

}  // namespace heddle::fix
