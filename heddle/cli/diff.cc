#include "heddle/diff/diff.h"

#include "heddle/cli/check_options.h"

namespace heddle::cli {

Subcommand DiffCommand() {
  constexpr auto kRequired = Option::Count::kRequired;
  const auto options = std::make_shared<DiffOptions>();
  const auto html = std::make_shared<Path>();
  return {
      .name = "diff",
      .summary = "Find where two dumps of tensors differ, or the module where two runs part",
      .examples = {"heddle diff ours.npy reference.npy --axes batch,head,token,dim",
                   "heddle diff run_a/ run_b/ --dtype bf16",
                   "heddle diff four one    # recordings of heddle launch --record"},
      .options = {{"actual", "PATH",
                   "A file of NumPy, safetensors or torch.save, a folder of them, or a recording",
                   Store(options->actual), kRequired},
                  {"expected", "PATH", "What it should be", Store(options->expected), kRequired},
                  {"--axes", "NAMES", "The dims' names (default: batch,token,head,dim or fewer)",
                   Store(options->axes)},
                  {"--dtype", "TYPE",
                   "The arithmetic behind the values, if coarser than the files' types",
                   Store(options->dtype)},
                  ToleranceOption("--atol", options->atol),
                  ToleranceOption("--rtol", options->rtol),
                  HtmlOption(*html)},
      .files =
          [options, html] {
            RunFiles files;
            files.Reads(options->actual);
            files.Reads(options->expected);
            files.Writes(*html, OutputKind::kHtml);
            return files;
          },
      .run =
          [options, html](Console& console) {
            return Publish(Diff(*options, console.progress()), *html, console);
          }};
}

}  // namespace heddle::cli
