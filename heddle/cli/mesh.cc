#include <fmt/format.h>

#include "heddle/cli/command.h"
#include "heddle/mesh/layout_report.h"

namespace heddle::cli {
namespace {

constexpr int kRanksListed = 64;

struct Arguments {
  std::string mesh;
  std::string shape;
  std::string placements;
  std::optional<std::string> to;
  std::string dtype = "f32";
};

int Run(const Arguments& arguments, Console& console) {
  const Layout from(MeshShape::Parse(arguments.mesh), ParseShape(arguments.shape),
                    ParsePlacements(arguments.placements));
  const Layout to(from.mesh(), from.shape(),
                  ParsePlacements(arguments.to.value_or(arguments.placements)));
  const DType dtype = ParseDType(arguments.dtype);
  const Plan plan = PlanRedistribution(from, to);
  std::string text = fmt::format("{} as {} on mesh {}", FormatShape(from.shape()),
                                 FormatPlacements(from.placements()), from.mesh().ToString());
  text += arguments.to ? fmt::format(", to {}\n\n{}", FormatPlacements(to.placements()),
                                     FormatPlan(plan, from.mesh(), dtype))
                       : "\n";
  text +=
      fmt::format("\n{}\n{}", DrawSlices(to, console.style()),
                  FormatSlices(to, {}, console.verbose() ? MeshShape::kMaxRanks : kRanksListed));
  console.Report(text, ToJson(to, plan, dtype));
  return kNothingFound;
}

}  // namespace

Subcommand MeshCommand() {
  constexpr auto kRequired = Option::Count::kRequired;
  const auto arguments = std::make_shared<Arguments>();
  return {.name = "mesh",
          .summary = "Show which rank holds which slice, and what a change of placement costs",
          .examples = {"heddle mesh --mesh 2x4 --shape 10,7 --placements S0,S1",
                       "heddle mesh --mesh 2x4 --shape 4096,4096 --placements Psum,S0 --to S1,R"},
          .options = {{"--mesh", "MESH", "The mesh of ranks, as in 2x4 or dp=2,tp=4",
                       Store(arguments->mesh), kRequired},
                      {"--shape", "SIZES", "The tensor's shape, as in 10,7. A scalar has ''",
                       Store(arguments->shape), kRequired},
                      {"--placements", "LIST",
                       "One placement for each mesh axis: R, S<dim>, Psum, Pavg, Pmax or Pmin",
                       Store(arguments->placements), kRequired},
                      {"--to", "LIST", "Plan the move to these placements", Store(arguments->to)},
                      {"--dtype", "TYPE",
                       "The tensor's type, for counting the plan's bytes (default: f32)",
                       Store(arguments->dtype)}},
          .run = [arguments](Console& console) { return Run(*arguments, console); }};
}

}  // namespace heddle::cli
