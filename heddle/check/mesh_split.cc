#include "heddle/check/mesh_split.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::check {
namespace {

const std::string& SizeSplitBy(const ops::Operation& operation, const MeshShape& mesh, int axis) {
  const ops::OperationSpec& spec = operation.spec();
  return axis + 1 == mesh.ndim() && !spec.model_size.empty() ? spec.model_size : spec.data_size;
}

}  // namespace

MeshSplit::MeshSplit(const ops::Operation& operation, const ops::Problem& problem,
                     const MeshShape& mesh)
    : operation_(operation), problem_(problem) {
  for (const ops::Role& role : problem.roles) {
    Placements placements(mesh.ndim(),
                          role.is_output() ? Placement::Partial() : Placement::Replicate());
    for (int axis = 0; axis < mesh.ndim(); ++axis) {
      for (const std::string& size :
           operation.SplitWith(SizeSplitBy(operation, mesh, axis), problem.sizes)) {
        if (role.DimOf(size) >= 0) placements[axis] = Placement::Shard(role.DimOf(size));
      }
    }
    layouts_.emplace_back(mesh, role.ShapeAt(problem.sizes), placements);
  }
}

int64_t MeshSplit::PartsOf(const ops::Operation& operation, std::string_view size,
                           const MeshShape& mesh) {
  int64_t parts = 1;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (SizeSplitBy(operation, mesh, axis) == size) parts *= mesh.sizes()[axis];
  }
  return parts;
}

std::optional<ops::Problem> MeshSplit::LocalProblem(int rank) const {
  ops::Problem local = problem_;
  for (size_t role = 0; role < layouts_.size(); ++role) {
    const Shape shape = layouts_[role].BoxOf(rank).shape;
    if (NumElements(shape) == 0) return std::nullopt;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      local.sizes[problem_.roles[role].dims[dim]] = shape[dim];
  }
  return local;
}

std::string MeshSplit::WhyInvalid() const {
  if (std::string reason = operation_.WhyInvalid(problem_.sizes); !reason.empty()) return reason;
  // Sizes that are split together must be split in proportion, or ranks would pair the wrong parts.
  const MeshShape& mesh = output().mesh();
  const std::vector<std::string> together =
      operation_.SplitWith(SizeSplitBy(operation_, mesh, mesh.ndim() - 1), problem_.sizes);
  const int64_t parts = mesh.sizes().back();
  for (const std::string& size : together) {
    const int64_t lead = problem_.size(together[0]);
    if (problem_.size(size) != lead && problem_.size(size) % parts != 0) {
      return fmt::format("{} cannot be split in proportion over {}; make {} a multiple of {}",
                         Join(together, " and "), Count(parts, "rank"), size, parts);
    }
  }
  return {};
}

}  // namespace heddle::check
