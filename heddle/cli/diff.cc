#include "heddle/diff/diff.h"

#include "heddle/cli/check_options.h"

namespace heddle::cli {

Subcommand DiffCommand() {
  constexpr auto kRequired = Option::Count::kRequired;
  const auto options = std::make_shared<DiffOptions>();
  const auto html = std::make_shared<Path>();
  return {.name = "diff",
          .summary = "Find where two dumps of tensors, or two recorded runs, first differ",
          .examples = {"heddle diff ours.npy reference.npy --axes batch,head,token,dim",
                       "heddle diff run_a/ run_b/ --dtype bf16",
                       "heddle diff four one    # recordings of heddle launch --record"},
          .options =
              {{"actual", "PATH",
                "A file of NumPy, safetensors or torch.save, a folder of them, or a recording",
                Store(options->actual), kRequired},
               {"expected", "PATH", "The same kind of input, with the right values",
                Store(options->expected), kRequired},
               {"--axes", "NAMES", "The names of the dims (default: batch,token,head,dim or fewer)",
                Store(options->axes)},
               {"--dtype", "TYPE",
                "The type that the values were computed in, if it is coarser than the files' type",
                Store(options->dtype)},
               ToleranceOption("--atol", options->atol),
               ToleranceOption("--rtol", options->rtol),
               HtmlOption(*html, "heatmaps of the errors")},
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
