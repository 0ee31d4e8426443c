#include "heddle/triage/triage.h"

#include <malloc.h>

#include <memory>

#include "heddle/cli/command.h"
#include "heddle/core/error.h"
#include "heddle/triage/readers/files.h"

namespace heddle::cli {

Subcommand TriageCommand() {
  const auto paths = std::make_shared<std::vector<Path>>();
  const auto html = std::make_shared<Path>();
  return {
      .name = "triage",
      .summary = "Name the culprit of a hang or a slowdown, from a job's dumps and logs",
      .examples = {"heddle triage dumps/", "heddle triage slurm-4711.out dumps/ --html hang.html",
                   "HEDDLE_WATCH=dumps torchrun --nproc-per-node 8 train.py    # writes dumps"},
      .options = {{"paths", "PATH", "Dumps of PyTorch's flight recorder, logs, or folders of them",
                   Append(*paths), Option::Count::kList},
                  HtmlOption(*html, "the last calls of each rank")},
      .files =
          [paths, html] {
            RunFiles files;
            for (const Path& path : *paths) files.Reads(path);
            files.Writes(*html, OutputKind::kHtml);
            return files;
          },
      .run =
          [paths, html](Console& console) {
            if (paths->empty())
              throw UsageError("name a folder of dumps or a log, as in `heddle triage dumps/`");
            // Each dump takes a few MiB for a moment. Getting those from the kernel every time
            // would cost a third of the run.
            mallopt(M_MMAP_THRESHOLD, 32 << 20);
            mallopt(M_TRIM_THRESHOLD, 64 << 20);
            const triage::Report report =
                triage::Judge(triage::ReadTraces(*paths, console.progress()));
            if (!html->empty()) console.files().Write(*html, ToHtml(report));
            console.Report(ToText(report, console.style()), ToJson(report));
            if (report.verdict) return kFaultFound;
            return report.untested ? kUnableToTest : kNothingFound;
          }};
}

}  // namespace heddle::cli
