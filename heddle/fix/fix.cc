#include "heddle/fix/fix.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/confinement.h"
#include "heddle/core/run_files.h"
#include "heddle/core/text.h"
#include "heddle/fix/patch.h"
#include "heddle/fix/search.h"

namespace heddle {
namespace {

constexpr size_t kSuspectLines = 5;

Path KernelFileOf(const FixOptions& options) {
  return harness::KernelFile::Parse(options.check.kernel).path;
}

bool WritesSourceItself(const FixOptions& options) {
  return options.in_place && !options.output.empty() &&
         RealPath(options.output) == RealPath(KernelFileOf(options));
}

// The reals in the reference's file, which a kernel with a wrong constant should have too.
void AddConstantsOf(const check::Request& request, fix::Hints& hints) {
  constexpr size_t kMostConstants = 16;
  const Path file = request.reference ? request.reference->file.path : request.kernel->problem;
  if (file.extension() != ".py") return;
  const syntax::Tree tree(ReadFile(file), syntax::Language::kPython);
  for (const syntax::Node node : tree.nodes()) {
    const double value = node.Is("float") ? fix::RealOf(node.text()).value_or(0) : 0;
    if (value != 0 && value != 1 && hints.constants.size() < kMostConstants &&
        std::ranges::count(hints.constants, value) == 0)
      hints.constants.push_back(value);
  }
}

void NoteSuspects(const fix::Program& program, const std::vector<size_t>& offsets,
                  FixReport& report) {
  const syntax::Text text(program.text());
  for (const size_t offset : std::span(offsets).first(std::min(offsets.size(), kSuspectLines))) {
    const fix::Program::Place place = program.Locate(program.text(), offset);
    report.suspects.push_back({place.line,
                               std::string(Trim(text.View(text.LinesOf({offset, offset})))),
                               fix::NameInPatch(program.files()[place.file].path)});
  }
}

// Makes the patch, and writes what the options ask for.
void Deliver(const FixOptions& options, const fix::Program& program, const std::string& repaired,
             const RunFiles& files, FixReport& report) {
  const std::vector<std::string> texts = program.Split(repaired);
  const std::vector<std::string> originals = program.Split(program.text());
  const fix::Program::File& own = program.files().back();
  std::vector<std::pair<const fix::Program::File*, std::string>> changed;
  for (size_t i = 0; i < texts.size(); ++i) {
    const fix::Program::File& file = program.files()[i];
    if (texts[i] == originals[i]) continue;
    changed.emplace_back(&file, file.encoding.Encode(texts[i]));
    report.patch += fix::UnifiedDiff(file.path, file.bytes, changed.back().second);
  }
  if (!options.output.empty() && !WritesSourceItself(options)) {
    const bool is_python = program.language() == syntax::Language::kPython;
    if (is_python && changed[0].first != &own) {
      report.not_written = fmt::format(
          "{} was not written, since the patch edits {}. Apply the patch, or use --in-place",
          options.output.string(), fix::NameInPatch(changed[0].first->path));
    } else {
      files.Write(
          options.output,
          own.encoding.Encode(is_python ? texts.back() : InlineEditedHeaders(program, repaired)));
    }
  }
  if (!options.in_place) return;
  for (const auto& [file, _] : changed) {
    RequireWritable(file->path);
    if (ReadFile(file->path) != file->bytes)
      throw UsageError(file->path.string() + " changed during the search, so no file was replaced");
  }
  for (const auto& [file, bytes] : changed) WriteFileAtomically(file->path, bytes);
}

}  // namespace

RunFiles FilesOf(const FixOptions& options) {
  RunFiles files = check::Request(options.check).Files();
  if (!WritesSourceItself(options)) files.Writes(options.output, OutputKind::kResult);
  if (options.in_place && std::filesystem::exists(KernelFileOf(options)))
    RequireWritable(KernelFileOf(options));
  return files;
}

FixReport Fix(const FixOptions& options, Progress& progress) {
  const double start = Now();
  const check::Request request(options.check);
  using Kind = harness::KernelFile::Kind;
  if (!request.kernel || request.kernel->kind == Kind::kSharedLibrary ||
      request.kernel->socket >= 0)
    throw UsageError("fix needs the kernel's source");
  const harness::KernelFile& kernel = *request.kernel;
  const bool is_python = kernel.kind == Kind::kPython;
  const bool is_module = is_python && kernel.path.extension() != ".py";
  RunFiles files = FilesOf(options);
  const std::string unedited = is_module ? "" : ReadFile(kernel.path, fix::Program::kMostBytes);
  if (is_module && !options.output.empty())
    throw UsageError("-o needs the kernel's file, as in package/kernels.py:function");

  // Before CUDA starts, since it forks.
  const Confinement confinement(options.confinement,
                                std::filesystem::absolute(kernel.path).parent_path(), 1);
  if (!confinement.notice().empty()) progress.Notice(confinement.notice());
  harness::WorkerOptions confined = request.worker;
  confined.confinement = &confinement;
  // Each core has a worker of its own.
  confined.environment[is_python ? "OMP_NUM_THREADS" : "OMP_WAIT_POLICY"] =
      is_python ? "1" : "PASSIVE";
  const auto host = is_python ? fix::StartHostForCandidates(kernel, confined) : nullptr;
  check::Checker checker(request, progress);
  for (const Path& source : checker.kernel().sources()) files.Reads(source);
  const check::Verdict verdict = checker.Judge();
  FixReport report{.before = verdict.report, .fixed = verdict.report.passed()};
  if (report.fixed) {
    if (!options.output.empty() && !WritesSourceItself(options))
      files.Write(options.output, unedited);
    report.seconds = Now() - start;
    return report;
  }

  const Deadline deadline = Deadline::After(options.budget);
  progress.Status("preparing the search");
  std::vector<fix::Example> failing = fix::FailingExamples(verdict, checker.device());
  const std::unique_ptr<fix::Loader> loader =
      is_python ? fix::NewPythonLoader(checker, verdict, confined, host, failing, progress)
                : fix::NewNativeLoader(checker, verdict, confined, progress);
  const fix::Program& program = loader->program();
  for (const fix::Program::File& file : program.files()) files.Reads(file.path);
  if (!is_module && program.files().back().bytes != unedited)
    throw UsageError(kernel.path.string() + " changed during the check, so it was left alone");
  fix::Clues clues(verdict, checker.signature());
  AddConstantsOf(request, clues.hints);
  fix::Search search(checker, verdict, std::move(failing), *loader, clues, deadline, progress,
                     report);
  const std::vector<fix::Step> steps = search.Run();
  report.fixed = !steps.empty();
  if (report.fixed) {
    std::vector<std::string> clauses;
    std::set<std::string> functions;
    for (const fix::Step& step : steps) {
      if (std::ranges::count(clauses, step.explanation) == 0) clauses.push_back(step.explanation);
      if (!step.function_with_other_paths.empty()) functions.insert(step.function_with_other_paths);
    }
    for (const std::string& function : functions)
      report.not_tried.push_back(fmt::format(
          "other options of {}, which has branches that the failing call does not take", function));
    report.explanation = Capitalised(Join(clauses, "; ")) + ".";
    Deliver(options, program, steps.back().after, files, report);
  } else {
    NoteSuspects(program, search.Suspects(), report);
  }
  report.seconds = Now() - start;
  return report;
}

}  // namespace heddle
