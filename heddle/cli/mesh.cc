#include <fmt/core.h>

#include "heddle/cli/command.h"
#include "heddle/mesh/layout_report.h"

namespace heddle::cli {
namespace {

constexpr int kRanksListed = 64;

struct Arguments {
  std::string mesh;
  std::string shape;
  std::string placements;
};

int Run(const Arguments& arguments, Console& console) {
  const Layout layout(MeshShape::Parse(arguments.mesh), ParseShape(arguments.shape),
                      ParsePlacements(arguments.placements));
  console.Report(fmt::format("{} as {} on mesh {}\n\n{}\n{}", FormatShape(layout.shape()),
                             FormatPlacements(layout.placements()), layout.mesh().ToString(),
                             DrawSlices(layout, console.style()),
                             FormatSlices(layout, {},
                                          console.verbose() ? MeshShape::kMaxRanks : kRanksListed)),
                 ToJson(layout));
  return kNothingFound;
}

}  // namespace

Subcommand MeshCommand() {
  constexpr auto kRequired = Option::Count::kRequired;
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "mesh",
      .summary = "Show which rank holds which slice of a tensor",
      .examples = {"heddle mesh --mesh 2x4 --shape 10,7 --placements S0,S1"},
      .options = {{"--mesh", "MESH", "As in 2x4, or dp=2,tp=4", Store(arguments->mesh), kRequired},
                  {"--shape", "SIZES", "As in 10,7; '' for a scalar", Store(arguments->shape),
                   kRequired},
                  {"--placements", "LIST",
                   "For each mesh axis: R, S<dim>, Psum, Pavg, Pmax or Pmin",
                   Store(arguments->placements), kRequired}},
      .run = [arguments](Console& console) { return Run(*arguments, console); }};
}

}  // namespace heddle::cli
