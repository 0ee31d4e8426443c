#include "heddle/fix/batch.h"

#include <fmt/format.h>

#include <future>

#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/harness/compile.h"
#include "heddle/harness/declarations.h"
#include "heddle/harness/generated_code.h"

namespace heddle::fix {
namespace {

using Group = std::vector<const Candidate*>;

class Library {
 public:
  Library(const check::Checker& checker, const std::string& original, const Path& folder)
      : kernel_(*checker.request().kernel),
        device_(checker.device()),
        original_(original),
        folder_(folder),
        entry_(harness::EntryPointOf(kernel_, checker.signature())) {
    exported_.insert(entry_.symbol);
    for (const harness::Declaration& declaration : harness::ExportedFunctions(kernel_.path)) {
      if (!declaration.is_mangled) exported_.insert(declaration.symbol);
    }
  }

  std::vector<Built> Build(Group group) const {
    while (!group.empty()) {
      try {
        return Compile(group);
      } catch (const harness::CompileError& error) {
        const auto blamed = [&](const Candidate* candidate) {
          const std::vector<std::string_view> lines = Split(error.output, "\n");
          return std::any_of(lines.begin(), lines.end(), [&](std::string_view line) {
            return line.starts_with(Tag(candidate) + ".") && Contains(line, "error");
          });
        };
        if (std::erase_if(group, blamed) > 0) continue;
      }
      // Nobody is to blame, so perhaps the source cannot live in a namespace.
      if (group.size() == 1) return {};
      std::vector<Built> built;
      for (const Candidate* candidate : group) {
        for (Built& one : Build({candidate})) built.push_back(std::move(one));
      }
      return built;
    }
    return {};
  }

 private:
  static std::string Tag(const Candidate* candidate) {
    return "heddle_" + Fingerprint(candidate->text).substr(0, 12);
  }

  std::string Wrapped(const Candidate* candidate) const {
    std::string text;
    for (const std::string& name : exported_)
      text += fmt::format("#define {0} {0}_{1}\n", name, Tag(candidate));
    const bool is_c = harness::IsC(kernel_.path);
    text += fmt::format("namespace {0} {{ {1} {{\n#line 1 \"{0}.cc\"\n", Tag(candidate),
                        is_c ? "extern \"C\"" : "extern \"C++\"");
    for (const std::string_view line : Split(candidate->text, "\n"))
      text.append(Trim(line).starts_with("#include") ? "" : line) += '\n';
    text += entry_.launcher + "}}\n";
    for (const std::string& name : exported_) text += "#undef " + name + "\n";
    return text;
  }

  std::vector<Built> Compile(const Group& group) const {
    const Path& kernel = kernel_.path;
    const bool alone = group.size() == 1;
    const Path file =
        folder_ / (Tag(group[0]) +
                   (alone || kernel.extension() != ".c" ? kernel.extension().string() : ".cc"));
    harness::KernelFile copy = CopyAt(kernel_, file);
    copy.build_folder = folder_;
    std::string text = alone ? group[0]->text : original_;
    if (!alone) {
      for (const Candidate* candidate : group) text += "\n" + Wrapped(candidate);
      // Small trials run for less time than optimising would take.
      copy.compiler_flags.insert(copy.compiler_flags.end(),
                                 {"-w", device_.kind() == DeviceKind::kCpu ? "-Og" : "-O0"});
      if (kernel.extension() == ".c") copy.compiler_flags.emplace_back("-fpermissive");
    }
    WriteFile(file, text);
    const Path library = harness::BuildKernel(copy, alone ? entry_.launcher : "",
                                              harness::Target::Of(device_), Progress::Silent())
                             .library;
    std::vector<Built> built;
    for (const Candidate* candidate : group)
      built.push_back(
          {candidate, library, alone ? entry_.symbol : entry_.symbol + "_" + Tag(candidate)});
    return built;
  }

  const harness::KernelFile& kernel_;
  const Device& device_;
  const std::string& original_;
  Path folder_;
  harness::EntryPoint entry_;
  std::set<std::string> exported_;
};

}  // namespace

harness::KernelFile CopyAt(harness::KernelFile kernel, const Path& file) {
  kernel.compiler_flags.push_back("-I" +
                                  std::filesystem::absolute(kernel.path).parent_path().string());
  kernel.path = file;
  return kernel;
}

std::vector<Built> BuildCandidates(const check::Checker& checker, const std::string& original,
                                   std::span<const Candidate> candidates, const Path& folder) {
  std::vector<Group> groups;
  const int64_t per_group = std::max<int64_t>(2, CeilDiv(std::ssize(candidates), PoolThreads()));
  for (const Candidate& candidate : candidates) {
    if (groups.empty() || std::ssize(groups.back()) == per_group) groups.emplace_back();
    groups.back().push_back(&candidate);
  }
  std::vector<std::future<std::vector<Built>>> jobs;
  for (const Group& group : groups) {
    const Path own = folder / std::to_string(jobs.size());
    std::filesystem::create_directories(own);
    jobs.push_back(std::async(std::launch::async,
                              [&, own] { return Library(checker, original, own).Build(group); }));
  }
  std::vector<Built> built;
  for (auto& job : jobs) {
    for (Built& one : job.get()) built.push_back(std::move(one));
  }
  return built;
}

}  // namespace heddle::fix
