// Loads candidates in C, C++ and CUDA: many are compiled into one library, on all cores.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/fix/bypass.h"
#include "heddle/fix/loader.h"
#include "heddle/fix/variants.h"
#include "heddle/harness/declarations.h"
#include "heddle/harness/generated_code.h"
#include "heddle/harness/native_kernel.h"

namespace heddle::fix {
namespace {

namespace fs = std::filesystem;

// Each worker on a GPU has a context there, and they take turns.
constexpr size_t kMostLanesOnGpu = 6;
// For each core. nvcc spends seconds on a file, and tenths of a second on each kernel in it.
constexpr size_t kBatchOnCpu = 32;
constexpr size_t kBatchOnGpu = 4;
// A batch that takes longer spends its time on headers, such as CUB's, which a larger one shares.
constexpr double kSecondsOfLightBatch = 2.5;
constexpr size_t kMostGrowthOfBatch = 4;
// Many edits make endless loops, so deadlines are short: a candidate is no slower than a plain
// loop. Rates are in units of Operation::Work for each second.
constexpr double kCpuRate = 2e7;
constexpr double kGpuRate = 1e9;
constexpr double kLeastSecondsOnCpu = 0.3;
// While the driver clears up after one worker's crash, the others stand still for up to a second.
// Hangs stop them for less, and where the original hangs, most candidates do.
constexpr double kLeastSecondsOnGpu = 1.5;
constexpr double kLeastSecondsAmongHangs = 0.7;
// Unoptimised and instrumented, a kernel is far slower than the usual deadline allows for.
constexpr double kSanitizedSeconds = 30;

void SwitchOffOptimiser(harness::KernelFile& file) {
  file.compiler_flags.emplace_back("-O0");
  // In C an inline function then needs a definition elsewhere.
  if (harness::IsC(file.path))
    file.compiler_flags.insert(file.compiler_flags.end(),
                               {"-Dinline=", "-Wl,--allow-multiple-definition"});
}

class NativeLoader final : public Loader {
 public:
  NativeLoader(const check::Checker& checker, const check::Verdict& verdict,
               harness::WorkerOptions confined, Progress& progress)
      : checker_(checker),
        file_(*checker.request().kernel),
        confined_(std::move(confined)),
        program_(WithLocalHeaders(file_.path, checker.kernel().sources()), syntax::Language::kCpp),
        entry_(harness::EntryPointOf(file_, checker.signature())),
        on_gpu_(checker.device().kind() == DeviceKind::kCuda),
        hangs_(std::ranges::count(verdict.report.findings, Cause::kHang, &Finding::cause) > 0),
        uses_openmp_(Contains(program_.text(), "#pragma omp")),
        progress_(progress),
        lanes_(std::min<size_t>(PoolThreads(), on_gpu_ ? kMostLanesOnGpu : PoolThreads())) {}

  const Program& program() const override { return program_; }
  // Compiled code that is known to hang needs no more time to show it than a candidate does.
  double patience() const override { return hangs_ ? 1 : Example::kPatience; }
  NameSet entries() const override {
    return {DefinedName(checker_.signature().symbol, syntax::Language::kCpp)};
  }
  size_t batch() const override { return PoolThreads() * (on_gpu_ ? kBatchOnGpu : kBatchOnCpu); }
  size_t later_batch() const override {
    const double factor = on_gpu_ ? seconds_of_first_batch_ / kSecondsOfLightBatch : 1;
    return batch() * std::clamp<size_t>(std::lround(factor), 1, kMostGrowthOfBatch);
  }
  double SecondsFor(const Example& example) const override {
    if (!on_gpu_) return kLeastSecondsOnCpu + example.work() / kCpuRate;
    return (hangs_ ? kLeastSecondsAmongHangs : kLeastSecondsOnGpu) + example.work() / kGpuRate;
  }

  void ForEach(const Source& source, std::span<const syntax::Edits> edits, Deadline deadline,
               const Visit& visit) override {
    const std::vector<Built> built = BuildAll(source, edits, deadline);
    ForEachOnLanes(lanes_.size(), built.size(), deadline, [&](size_t lane, size_t index) {
      if (built[index].library.empty()) return;
      // A crash in a used worker may come from what an earlier candidate has done to its heap.
      const bool is_used = lanes_[lane] && lanes_[lane]->has_worker();
      for (int attempt = 0; attempt < (is_used && !on_gpu_ ? 2 : 1); ++attempt) {
        if (!Switch(lane, built[index])) return;
        visit(index, *lanes_[lane]);
        if (!lanes_[lane]->has_crashed()) return;
      }
    });
  }

  void CompileAhead(const Source& source, std::span<const syntax::Edits> edits,
                    Deadline deadline) override {
    const double start = Now();
    BuildAll(source, edits, deadline);
    seconds_of_first_batch_ = Now() - start;
  }

  std::set<int64_t> LinesRun(const Source& source,
                             std::span<const Example* const> examples) override {
    std::set<int64_t> lines;
    ForEach(source, std::vector<syntax::Edits>(1, MarkLines(source)), Deadline::Never(),
            [&](size_t, harness::WorkerKernel& kernel) {
              kernel.StartTranscript();
              for (const Example* example : examples) example->Run(kernel);
              lines.merge(MarkedLines(kernel.TakeTranscript()));
            });
    return lines;
  }

  bool TryAnotherWay() override {
    if (!std::exchange(can_copy_, false)) return false;
    known_.clear();
    progress_.Notice(
        "Copies of the kernel do not work side by side, so each candidate is compiled by itself.");
    return true;
  }

  std::unique_ptr<harness::WorkerKernel> Open(const std::string& text) override {
    return Open(Mirror(text), confined_);
  }

  std::unique_ptr<harness::WorkerKernel> OpenSanitized(const std::string& text) override {
    const std::optional<Path> runtime =
        on_gpu_ ? std::nullopt : harness::FindAddressSanitizer(file_.path);
    if (!runtime) return nullptr;
    harness::KernelFile file = Mirror(text);
    // An optimiser may remove a buffer, and its overflow with it, that another compiler would keep.
    file.compiler_flags.emplace_back("-fsanitize=address");
    if (!uses_openmp_) SwitchOffOptimiser(file);
    harness::WorkerOptions worker = confined_;
    worker.timeout = kSanitizedSeconds;
    worker.environment = {
        {"LD_PRELOAD", *runtime},
        {"ASAN_OPTIONS", "detect_leaks=0:handle_segv=0:symbolize=0:verify_asan_link_order=0"}};
    try {
      return Open(file, worker);
    } catch (const UsageError&) {
      return nullptr;
    }
  }

 private:
  struct Built {
    const syntax::Edits* edits = nullptr;
    std::optional<Variant> variant;  // Without one it is compiled by itself.
    std::string symbol;
    Path library;  // Empty if it does not compile.
  };
  using Group = std::vector<Built*>;

  // Writes the files under a new folder, at their own paths, so that they find one another first
  // and every other header where it is.
  harness::KernelFile Mirror(const std::string& text) {
    const Path root = scratch_ / std::to_string(++folders_);
    const auto mirrored = [&](const Path& path) { return root / RealPath(path).relative_path(); };
    const auto write = [&](const Path& path, const std::string& bytes) {
      fs::create_directories(mirrored(path).parent_path());
      WriteFile(mirrored(path), bytes);
    };
    harness::KernelFile copy = file_;
    copy.build_folder = root;
    copy.path = mirrored(file_.path);
    std::vector<std::string>& flags = copy.compiler_flags;
    for (size_t i = 0; i < file_.compiler_flags.size(); ++i) {
      const std::string& flag = file_.compiler_flags[i];
      if (!flag.starts_with("-I")) continue;
      const bool is_apart = flag == "-I" && i + 1 < file_.compiler_flags.size();
      flags.insert(
          flags.begin(),
          "-I" + mirrored(is_apart ? file_.compiler_flags[i + 1] : flag.substr(2)).string());
    }
    for (Path& source : copy.extra_sources) {
      write(source, ReadFile(source));
      flags.push_back("-I" + RealPath(source).parent_path().string());
      source = mirrored(source);
    }
    const std::vector<std::string> texts = program_.Split(text);
    for (size_t i = 0; i < texts.size(); ++i) {
      const Path& path = program_.files()[i].path;
      write(path, texts[i]);
      flags.push_back("-I" + path.parent_path().string());
    }
    flags.push_back("-I" + fs::absolute(file_.path).parent_path().string());
    return copy;
  }

  std::unique_ptr<harness::WorkerKernel> Open(const harness::KernelFile& file,
                                              const harness::WorkerOptions& worker) const {
    auto kernel = std::make_unique<harness::NativeKernel>(file, worker, Progress::Silent());
    kernel->Bind(checker_.signature(), checker_.device());
    return kernel;
  }

  void Compile(const Source& source, const Group& group) {
    std::vector<const Variant*> variants;
    std::string launchers;
    for (const Built* one : group) {
      if (!one->variant) continue;
      variants.push_back(&*one->variant);
      Variant with_launcher = *one->variant;
      with_launcher.renamed.insert({entry_.symbol, "HeddlePointer"});
      if (!entry_.launcher.empty()) launchers += with_launcher.Copy(entry_.launcher);
    }
    harness::KernelFile copy =
        Mirror(variants.empty() ? Apply(source.tree().text(), *group[0]->edits).bytes()
                                : WithVariants(source, variants));
    // Small trials run for less time than optimising would take.
    if (can_copy_ && !uses_openmp_) SwitchOffOptimiser(copy);
    if (can_copy_ && on_gpu_)
      copy.compiler_flags.insert(copy.compiler_flags.end(), {"-Xcicc=-O1", "-Xptxas=-O1"});
    copy.compiler_flags.emplace_back("-w");
    // For MarkLines, since code for the device has no built-in printf.
    if (on_gpu_) copy.compiler_flags.emplace_back("--pre-include=stdio.h");
    const Path library =
        harness::BuildKernel(copy, variants.empty() ? entry_.launcher : launchers,
                             harness::Target::Of(checker_.device()), Progress::Silent())
            .library;
    for (Built* one : group) one->library = library;
  }

  void Build(const Source& source, Group group, Deadline deadline) {
    while (!group.empty() && !deadline.expired()) {
      try {
        return Compile(source, group);
      } catch (const harness::CompileError& error) {
        std::vector<std::string_view> lines = Split(error.output, "\n");
        std::erase_if(lines, [](std::string_view line) {
          return !Contains(line, "error") && !Contains(line, "required from") &&
                 !Contains(line, "instantiation");
        });
        const auto is_blamed = [&](const Built* one) {
          return !one->variant || std::ranges::any_of(lines, [&](std::string_view line) {
            return Contains(line, one->variant->tag);
          });
        };
        if (std::erase_if(group, is_blamed) > 0) continue;
      }
      if (group.size() == 1) return;
      const auto middle = group.begin() + std::ssize(group) / 2;
      Build(source, Group(middle, group.end()), deadline);
      group.erase(middle, group.end());
    }
  }

  std::vector<Built> BuildAll(const Source& source, std::span<const syntax::Edits> edits,
                              Deadline deadline) {
    std::vector<Built> built(edits.size());
    std::vector<std::string> keys;
    std::vector<Group> groups(std::min<size_t>(PoolThreads(), edits.size()));
    for (size_t index = 0; index < edits.size(); ++index) {
      Built& one = built[index];
      keys.push_back(Fingerprint(Apply(source.tree().text(), edits[index]).bytes()));
      if (const auto known = known_.find(keys.back()); known != known_.end()) {
        one = known->second;
        continue;
      }
      one.edits = &edits[index];
      if (can_copy_)
        one.variant =
            MakeVariant(source, edits[index], entries(), fmt::format("heddle{}x", ++tags_));
      one.symbol = entry_.symbol + (one.variant ? "_" + one.variant->tag : "");
      if (one.variant)
        groups[index % std::min<size_t>(PoolThreads(), edits.size())].push_back(&one);
      if (!one.variant) groups.push_back({&one});
    }
    // Starting CUDA takes a worker about as long as compiling does.
    const size_t starts = on_gpu_ ? lanes_.size() : 0;
    ForEachOnLanes(PoolThreads(), groups.size() + starts, deadline, [&](size_t, size_t index) {
      if (index < groups.size()) return Build(source, groups[index], deadline);
      harness::NativeKernel& lane = Lane(index - groups.size());
      if (lane.has_worker()) return;
      lane.Switch({}, {});
      lane.StartIfEnded();
    });
    for (size_t index = 0; index < edits.size(); ++index) {
      if (!built[index].library.empty() || !deadline.expired())
        known_.try_emplace(keys[index],
                           Built{.symbol = built[index].symbol, .library = built[index].library});
    }
    return built;
  }

  harness::NativeKernel& Lane(size_t lane) {
    if (!lanes_[lane]) {
      lanes_[lane] = std::make_unique<harness::NativeKernel>(file_, confined_, Progress::Silent());
      lanes_[lane]->WorkerKernel::Bind(checker_.signature(), checker_.device());
    }
    return *lanes_[lane];
  }

  bool Switch(size_t lane, const Built& built) {
    try {
      Lane(lane).Switch(built.library, built.symbol);
      return true;
    } catch (const UsageError&) {
      return false;
    }
  }

  const check::Checker& checker_;
  const harness::KernelFile& file_;
  harness::WorkerOptions confined_;
  Program program_;
  harness::EntryPoint entry_;
  bool on_gpu_;
  bool hangs_;
  // Threads often share a loop's counter by mistake, which does no harm while it is in a register.
  bool uses_openmp_;
  ScratchFolder scratch_;
  std::atomic<int> folders_ = 0;
  int tags_ = 0;
  double seconds_of_first_batch_ = 0;
  Progress& progress_;
  bool can_copy_ = true;
  std::map<std::string, Built> known_;  // By the fingerprint of their text.
  std::vector<std::unique_ptr<harness::NativeKernel>> lanes_;
};

}  // namespace

std::unique_ptr<Loader> NewNativeLoader(const check::Checker& checker,
                                        const check::Verdict& verdict,
                                        const harness::WorkerOptions& confined,
                                        Progress& progress) {
  return std::make_unique<NativeLoader>(checker, verdict, confined, progress);
}

}  // namespace heddle::fix
