#include "heddle/diff/request.h"

#include "heddle/compare/axes.h"

namespace heddle::diff {

Request::Request(const DiffOptions& options)
    : actual(options.actual),
      expected(options.expected),
      axes(compare::ParseAxes(options.axes)),
      atol(options.atol),
      rtol(options.rtol) {
  if (!options.dtype.empty()) precision = compare::Precision::Parse(options.dtype);
}

DiffReport Request::NewReport() const {
  DiffReport report;
  report.subject = {{"actual", actual.string()}, {"expected", expected.string()}};
  return report;
}

}  // namespace heddle::diff
