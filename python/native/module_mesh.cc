#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <sstream>

#include "heddle/mesh/collectives.h"
#include "heddle/mesh/ops.h"
#include "python/native/bindings.h"

namespace heddle::python {

void BindMesh(nanobind::module_& module) {
  namespace nb = nanobind;
  using Text = const std::string&;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<DeviceMesh>(module, "DeviceMesh")
      .def("__init__",
           [](DeviceMesh* self, Text shape, Text device) {
             MeshOptions options;
             if (!device.empty()) options.devices = {&GetDevice(ParseDeviceKind(device))};
             new (self) DeviceMesh(MeshShape::Parse(shape), options);
           })
      .def_prop_ro("shape", [](const DeviceMesh& mesh) { return mesh.shape().sizes(); })
      .def_prop_ro("device",
                   [](const DeviceMesh& mesh) { return Name(mesh.devices()[0]->kind()); });

  nb::class_<DTensor>(module, "DTensor")
      .def_static(
          "distribute",
          [](const Tensor& whole, const DeviceMesh& mesh, Text placements) {
            return DTensor::Distribute(whole, mesh, ParsePlacements(placements));
          },
          unlocked)
      .def_static(
          "from_local",
          [](const std::vector<Tensor>& pieces, const DeviceMesh& mesh, Text placements) {
            return DTensor::FromLocal(pieces, mesh, ParsePlacements(placements));
          },
          unlocked)
      .def_prop_ro("shape", &DTensor::shape)
      .def_prop_ro("dtype", [](const DTensor& x) { return Name(x.dtype()); })
      .def_prop_ro("placements", [](const DTensor& x) { return FormatPlacements(x.placements()); })
      .def("local", [](const DTensor& x, int rank) { return Tensor(x.local(rank)); })
      .def(
          "gather",
          [](const DTensor& x, bool onto_host) {
            return x.Gather(onto_host ? LogicalGpu::Host()
                                      : x.mesh().gpu(x.mesh().local_ranks()[0]));
          },
          unlocked)
      .def(
          "redistribute",
          [](const DTensor& x, Text to) { return Redistribute(x, ParsePlacements(to)); }, unlocked)
      .def("transpose", &DTensor::Transpose)
      .def(
          "reshape", [](const DTensor& x, const Shape& to) { return x.Reshape(to); }, unlocked)
      .def(
          "matmul", [](const DTensor& a, const DTensor& b) { return Matmul(a, b); }, unlocked)
      .def(
          "map", [](const DTensor& a, BinaryOp op, const DTensor& b) { return Map(op, a, b); },
          unlocked)
      .def(
          "map", [](const DTensor& a, BinaryOp op, double b) { return Map(op, a, b); }, unlocked)
      .def("slices", [](const DTensor& x) {
        std::ostringstream table;
        x.PrintSlices(table);
        return table.str();
      });

  nb::enum_<BinaryOp>(module, "BinaryOp")
      .value("ADD", BinaryOp::kAdd)
      .value("SUBTRACT", BinaryOp::kSubtract)
      .value("MULTIPLY", BinaryOp::kMultiply)
      .value("DIVIDE", BinaryOp::kDivide);
}

}  // namespace heddle::python
