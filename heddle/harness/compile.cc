#include "heddle/harness/compile.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "heddle/core/build_info.h"
#include "heddle/core/files.h"
#include "heddle/core/machine.h"
#include "heddle/core/process.h"
#include "heddle/core/text.h"
#include "heddle/harness/elf_file.h"
#include "heddle/harness/generated_code.h"

namespace heddle::harness {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestSource = 64 << 20;
constexpr double kCompileSeconds = 900;
constexpr size_t kCachedKernels = 256;
// Later complaints of a compiler mostly follow from the first ones.
constexpr size_t kComplaintLines = 25;

Path FindCompiler(const Path& source, DeviceKind kind) {
  const auto from_environment = [](const char* name, std::string_view suffix = "") {
    const char* value = std::getenv(name);
    return value == nullptr || *value == '\0' ? std::string() : fmt::format("{}{}", value, suffix);
  };
  std::vector<std::string> names{from_environment("CXX"), "c++", "g++", "clang++"};
  if (IsC(source)) names = {from_environment("CC"), "cc", "gcc", "clang"};
  if (kind == DeviceKind::kCuda)
    names = {from_environment("CUDACXX"), FindCudaTool("nvcc").value_or("")};
  for (const std::string& name : names) {
    if (const auto program = FindProgram(name)) return *program;
  }
  throw UsageError(fmt::format("cannot compile {}: {}", source.string(),
                               kind == DeviceKind::kCuda ? "nvcc is not on PATH or in CUDA_HOME"
                                                         : "no compiler is on PATH"));
}

std::vector<std::string> Flags(const KernelFile& kernel, std::string_view text, Target target) {
  const auto given = [&](std::string_view prefix) {
    return std::any_of(kernel.compiler_flags.begin(), kernel.compiler_flags.end(),
                       [&](const std::string& flag) { return flag.starts_with(prefix); });
  };
  const bool cuda = target.kind == DeviceKind::kCuda;
  std::vector<std::string> flags;
  const auto for_host = [&](const std::string& flag) {
    flags.push_back(cuda ? "-Xcompiler=" + flag : flag);
  };
  for_host("-fPIC");
  if (Contains(text, "#pragma omp") || Contains(text, "<omp.h>")) for_host("-fopenmp");
  if (!cuda && (Contains(text, "_mm") || Contains(text, "intrin.h")))
    flags.emplace_back("-march=native");
  if (!given("-O")) flags.emplace_back("-O2");
  if (!given("-std") && (cuda || !IsC(kernel.path))) flags.emplace_back("-std=c++20");
  if (cuda) flags.emplace_back("-lineinfo");
  if (cuda && !given("-arch") && !given("-gencode"))
    flags.push_back(fmt::format("-gencode=arch=compute_{0},code=sm_{0}", target.Architecture()));
  return flags;
}

// The flags that link the libraries of CUDA's toolkit whose functions the objects call.
std::vector<std::string> CudaLibrariesOf(const std::vector<Path>& objects, const Path& nvcc) {
  // Their functions are named as in cublasSgemm; the driver's have the prefix "cu".
  static const std::map<std::string, std::string> kLibraries{
      {"cu", "cuda"},           {"cublas", "cublas"},     {"cublasLt", "cublasLt"},
      {"cudnn", "cudnn"},       {"cufft", "cufft"},       {"curand", "curand"},
      {"cusolver", "cusolver"}, {"cusparse", "cusparse"}, {"nvrtc", "nvrtc"}};
  std::set<std::string> flags;
  for (const Path& object : objects) {
    for (const std::string& symbol : ElfFile::Read(object).imports) {
      for (const auto& [prefix, library] : kLibraries) {
        if (symbol.starts_with(prefix) && std::isupper(symbol[prefix.size()]) != 0)
          flags.insert("-l" + library);
      }
    }
  }
  const Path toolkit = fs::canonical(nvcc).parent_path().parent_path();
  if (!flags.empty())
    flags.insert(fmt::format("-Xlinker=-rpath={0}/lib64:{0}/lib", toolkit.string()));
  return {flags.begin(), flags.end()};
}

// The prerequisites in a Makefile rule that a compiler wrote.
std::vector<Path> Prerequisites(std::string_view rule) {
  std::string text = ReplaceAll(ReplaceAll(ReplaceAll(rule, "\\\n", " "), "\\#", "#"), "$$", "$");
  text = ReplaceAll(text.substr(text.find(": ") + 1), "\\ ", "\1");
  std::vector<Path> paths;
  for (const std::string_view word : Split(text, " \t\n")) {
    const Path path = ReplaceAll(word, "\1", " ");
    std::error_code ignored;
    if (fs::is_regular_file(path, ignored)) paths.push_back(fs::absolute(path));
  }
  return paths;
}

std::string ContentsKey(const std::vector<Path>& files) {
  std::string contents;
  for (const Path& file : files) {
    std::error_code ignored;
    if (fs::is_regular_file(file, ignored)) contents += file.string() + Fingerprint(ReadFile(file));
  }
  return Fingerprint(contents);
}

void PruneCache(const Path& cache) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, Path>> entries;
  for (const auto& entry : fs::directory_iterator(cache, ignored))
    entries.emplace_back(entry.last_write_time(ignored), entry.path());
  std::sort(entries.rbegin(), entries.rend());
  for (size_t i = 2 * kCachedKernels; i < entries.size(); ++i) RemoveTree(entries[i].second);
}

// Compiles the sources of one kernel, and links them.
class Build {
 public:
  Build(const KernelFile& kernel, Target target, Progress& progress)
      : kernel_(kernel),
        progress_(progress),
        kind_(target.kind),
        is_cached_(kernel.build_folder.empty()),
        folder_(is_cached_ ? CacheFolder("kernels") : kernel.build_folder),
        scratch_(folder_),
        text_(ReadFile(kernel.path, kLargestSource)),
        compiler_(FindCompiler(kernel.path, kind_)),
        flags_(Flags(kernel, text_, target)) {
    flags_.insert(flags_.end(), kernel.compiler_flags.begin(), kernel.compiler_flags.end());
  }

  BuiltKernel Run(const std::string& launcher) {
    std::vector objects{Compile(kernel_.path, Prelude(kernel_.path, text_, kind_), launcher)};
    for (const Path& source : kernel_.extra_sources)
      objects.push_back(Compile(source, "#include <stddef.h>\n", ""));
    std::vector<std::string> link{"-shared", "-o", scratch_ / "kernel.so"};
    link.insert(link.end(), objects.begin(), objects.end());
    if (kind_ == DeviceKind::kCuda)
      std::ranges::copy(CudaLibrariesOf(objects, compiler_), std::back_inserter(flags_));
    if (IsC(kernel_.path)) flags_.emplace_back("-lm");
    RunCompiler(link);
    built_.library =
        folder_ / (Fingerprint(ReadFile(scratch_ / "kernel.so", int64_t{4} << 30)) + ".so");
    fs::rename(scratch_ / "kernel.so", built_.library);
    if (is_cached_) PruneCache(folder_);
    return std::move(built_);
  }

 private:
  Path Compile(const Path& source, const std::string& prelude, const std::string& launcher) {
    std::string file = source;
    if (file.starts_with('-') || file.starts_with('@')) file.insert(0, "./");
    if (!launcher.empty()) {
      file = scratch_ / "launcher.cu";
      WriteFile(file, fmt::format("#include \"{}\"\n{}", fs::absolute(source).string(), launcher));
    }
    WriteFile(scratch_ / "prelude.h", prelude);
    const char* language = IsC(source) ? "c" : "c++";
    if (kind_ == DeviceKind::kCuda) language = "cu";
    const auto run = [&](const char* stage, const Path& output) {
      RunCompiler({"-x", language, stage, file, "-o", output, "-include", scratch_ / "prelude.h"});
    };
    Path object = scratch_ / fmt::format("{}.o", objects_++);
    std::vector<Path> files;
    if (is_cached_) {
      // Asked each time, since a new header may now hide the one that was found before.
      run("-M", scratch_ / "rule");
      files = Prerequisites(ReadFile(scratch_ / "rule"));
      std::erase_if(files, [&](const Path& one) { return one.parent_path() == scratch_.path(); });
      files.push_back(fs::absolute(source));
      built_.sources.insert(built_.sources.end(), files.begin(), files.end());
    }
    const auto entry = [&] {
      return folder_ / (Fingerprint(Recipe() + prelude + launcher + ContentsKey(files)) + ".o");
    };
    Path cached = entry();
    std::error_code missing;
    fs::last_write_time(cached, fs::file_time_type::clock::now(), missing);
    if (!missing) return cached;
    progress_.Status("compiling " + source.string());
    run("-c", object);
    // A source that was edited meanwhile must not be cached under its old contents.
    if (!is_cached_ || entry() != cached) return object;
    fs::rename(object, cached);
    return cached;
  }

  // All that decides an object, other than the files that the preprocessor reads.
  std::string Recipe() const {
    std::string recipe =
        fmt::format("{} {} {} {} {}", fs::canonical(compiler_).string(),
                    fs::last_write_time(compiler_).time_since_epoch().count(), ProcessorName(),
                    fs::current_path().string(), ShellJoin(flags_));
    for (const char* name : {"NVCC_APPEND_FLAGS", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS"}) {
      if (const char* value = std::getenv(name)) recipe += fmt::format(" {}={}", name, value);
    }
    std::vector<Path> files_of_flags;
    for (const std::string& flag : flags_) files_of_flags.emplace_back(Split(flag, "@=").back());
    return recipe + ContentsKey(files_of_flags);
  }

  void RunCompiler(std::vector<std::string> argv) const {
    argv.insert(argv.begin(), compiler_);
    argv.insert(argv.end(), flags_.begin(), flags_.end());
    progress_.Detail(ShellJoin(argv));
    const CommandResult result =
        RunCommand({.argv = argv, .environment = {{"TMPDIR", scratch_.path()}}},
                   Deadline::After(kCompileSeconds));
    if (result.status.ok()) return;
    throw CompileError(fmt::format("{} does not compile: {} {}\n{}", OneLine(kernel_.path.string()),
                                   compiler_.filename().string(), result.status.Describe(),
                                   Printable(FirstLines(result.output, kComplaintLines))),
                       result.output);
  }

  const KernelFile& kernel_;
  Progress& progress_;
  DeviceKind kind_;
  bool is_cached_;
  Path folder_;
  ScratchFolder scratch_;
  std::string text_;
  Path compiler_;
  std::vector<std::string> flags_;
  int objects_ = 0;
  BuiltKernel built_;
};

}  // namespace

// From Hopper on, the `a` targets add the instructions that only that very generation has, such as
// wgmma and tcgen05.
std::string Target::Architecture() const {
  constexpr int kHopper = 90;
  return fmt::format("{}{}", capability, capability >= kHopper ? "a" : "");
}

std::optional<Path> FindCudaTool(const std::string& name) {
  const char* home = std::getenv("CUDA_HOME");
  for (const Path& folder :
       {Path(home != nullptr ? home : "/nonexistent") / "bin", Path(),
        Path(GetBuildInfo().nvcc).parent_path(), Path("/usr/local/cuda/bin")}) {
    if (auto program = FindProgram(folder / name)) return program;
  }
  return std::nullopt;
}

DeviceKind DeviceKindOf(const KernelFile& file) {
  const Path& kernel = file.path;
  if (file.kind == KernelFile::Kind::kSharedLibrary)
    return ElfFile::Read(kernel).UsesCuda() ? DeviceKind::kCuda : DeviceKind::kCpu;
  ReadFile(kernel, kLargestSource);
  const std::string extension = Lower(kernel.extension().string());
  if (extension == ".cu" || extension == ".cuh") return DeviceKind::kCuda;
  if (extension == ".c" || extension == ".cc" || extension == ".cpp" || extension == ".cxx" ||
      extension == ".h" || extension == ".hpp")
    return DeviceKind::kCpu;
  throw UsageError(
      fmt::format("{} is not a .c, .cc, .cpp, .h, .cu, .cuh, .so or .py file", kernel.string()));
}

BuiltKernel BuildKernel(const KernelFile& kernel, const std::string& launcher, Target target,
                        Progress& progress) {
  if (kernel.kind == KernelFile::Kind::kSharedLibrary) return {fs::absolute(kernel.path), {}};
  return Build(kernel, target, progress).Run(launcher);
}

std::optional<Path> FindAddressSanitizer(const Path& source) {
  const Path compiler = FindCompiler(source, DeviceKind::kCpu);
  const auto ask = [&](const std::string& flag) {
    return RunCommand({.argv = {compiler, flag}}, Deadline::After(kCompileSeconds)).output;
  };
  utsname system{};
  uname(&system);
  const std::string name = Contains(ask("--version"), "clang")
                               ? fmt::format("libclang_rt.asan-{}.so", system.machine)
                               : "libasan.so";
  // It repeats the bare name if it has no such file.
  const Path runtime = Trim(ask("-print-file-name=" + name));
  return runtime.is_absolute() ? std::optional(runtime) : std::nullopt;
}

}  // namespace heddle::harness
