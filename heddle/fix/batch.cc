#include "heddle/fix/batch.h"

#include <fmt/format.h>

#include <future>

#include "heddle/check/compile.h"
#include "heddle/check/signature.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"

namespace heddle::fix {
namespace {

using Group = std::vector<const Candidate*>;

class Library {
 public:
  Library(const check::Subject& subject, const std::string& original, const Path& folder)
      : subject_(subject),
        original_(original),
        folder_(folder),
        entry_(EntrySymbol(subject.call())) {
    exported_.insert(entry_);
    for (const check::Signature& signature : check::ExportedFunctions(subject.options().kernel)) {
      if (!signature.is_mangled) exported_.insert(signature.symbol);
    }
  }

  std::vector<Built> Build(Group group) const {
    while (!group.empty()) {
      try {
        return Compile(group);
      } catch (const check::CompileError& error) {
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

  std::string Wrapped(const Candidate* candidate, const std::string& launcher) const {
    std::string text;
    for (const std::string& name : exported_)
      text += fmt::format("#define {0} {0}_{1}\n", name, Tag(candidate));
    const bool is_c = subject_.options().kernel.extension() == ".c";
    text += fmt::format("namespace {0} {{ {1} {{\n#line 1 \"{0}.cc\"\n", Tag(candidate),
                        is_c ? "extern \"C\"" : "extern \"C++\"");
    for (const std::string_view line : Split(candidate->text, "\n"))
      text.append(Trim(line).starts_with("#include") ? "" : line) += '\n';
    text += launcher + "}}\n";
    for (const std::string& name : exported_) text += "#undef " + name + "\n";
    return text;
  }

  std::vector<Built> Compile(const Group& group) const {
    const Path& kernel = subject_.options().kernel;
    const bool alone = group.size() == 1;
    const Path file =
        folder_ / (Tag(group[0]) +
                   (alone || kernel.extension() != ".c" ? kernel.extension().string() : ".cc"));
    CheckOptions options = OptionsForCopy(subject_.options(), file);
    std::string text = alone ? group[0]->text : original_;
    if (!alone) {
      const std::string launcher = LauncherSource(subject_.call(), subject_.options());
      options.grid.clear();
      for (const Candidate* candidate : group) text += "\n" + Wrapped(candidate, launcher);
      // Small trials run for less time than optimising would take.
      options.compiler_flags.insert(
          options.compiler_flags.end(),
          {"-w", subject_.device().kind() == DeviceKind::kCpu ? "-Og" : "-O0"});
      if (kernel.extension() == ".c") options.compiler_flags.emplace_back("-fpermissive");
    }
    WriteFile(file, text);
    const Path library =
        BuildKernel(subject_.call(), options, subject_.device(), Progress::Silent(), folder_)
            .library;
    std::vector<Built> built;
    for (const Candidate* candidate : group)
      built.push_back({candidate, library, alone ? entry_ : entry_ + "_" + Tag(candidate)});
    return built;
  }

  const check::Subject& subject_;
  const std::string& original_;
  Path folder_;
  std::string entry_;
  std::set<std::string> exported_;
};

}  // namespace

CheckOptions OptionsForCopy(CheckOptions options, const Path& file) {
  options.compiler_flags.push_back(
      "-I" + std::filesystem::absolute(options.kernel).parent_path().string());
  options.kernel = file;
  return options;
}

std::vector<Built> BuildCandidates(const check::Subject& subject, const std::string& original,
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
                              [&, own] { return Library(subject, original, own).Build(group); }));
  }
  std::vector<Built> built;
  for (auto& job : jobs) {
    for (Built& one : job.get()) built.push_back(std::move(one));
  }
  return built;
}

}  // namespace heddle::fix
