#include "heddle/diff/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "heddle/compare/axes.h"
#include "heddle/compare/describe.h"
#include "heddle/compare/patterns.h"
#include "heddle/compare/tolerance.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

using Names = std::vector<std::string>;

// Bounds the memory, whatever the size of a file.
constexpr int64_t kElementsAtOnce = 1 << 20;
// Tensors that diverge later mostly do so because of the first.
constexpr size_t kMostFindings = 3;

// What the tensors that agree have shown.
struct Evidence {
  int64_t elements = 0;
  int64_t not_finite = 0;
  Names without_numbers;
};

class TensorDiff {
 public:
  TensorDiff(const Request& request, const StoredTensor& actual, const StoredTensor& expected)
      : precision_(request.precision),
        user_tolerance_(compare::UserTolerance::From(request.atol, request.rtol)),
        actual_(actual),
        expected_(expected),
        axes_(compare::AxesFor(expected.shape.size(), request.axes)) {}

  std::optional<Finding> Run(double& closest_call, Evidence& evidence) {
    const Shape& shape = expected_.shape;
    Finding finding{
        .cause = Cause::kUnknown,
        .detail = "The values differ by more than rounding explains, in no known pattern.",
        .tensor = expected_.name};
    for (size_t dim = 0; dim < shape.size(); ++dim)
      finding.shape.emplace_back(axes_[dim], shape[dim]);
    std::optional<compare::Pattern> pattern;
    if (actual_.shape != shape) {
      finding.summary = fmt::format("the shape is {}, and should be {}", FormatShape(actual_.shape),
                                    FormatShape(shape));
      finding.bad = compare::Locator::WholePiece(axes_, shape, 1, 0, Shape(shape.size()), shape);
      if (NumElements(shape) == NumElements(actual_.shape) &&
          NumElements(shape) <= compare::kLargestPattern)
        pattern =
            compare::RecogniseTranspose(Load(Shape(shape.size()), shape, actual_.Load()), axes_);
      if (!pattern) pattern = {Cause::kWrongShape, "The values were not compared."};
    } else {
      compare::Locator locator(axes_, shape, 1, false);
      Scan(locator, Shape(shape.size()), shape);
      closest_call = std::max(closest_call, locator.closest_call());
      evidence.elements += locator.compared();
      evidence.not_finite += locator.not_finite();
      if (locator.not_finite() > 0 && locator.not_finite() == locator.compared())
        evidence.without_numbers.push_back(OneLine(expected_.name));
      finding.bad = locator.wrong();
      if (finding.bad.count == 0) return std::nullopt;
      finding.summary = compare::DescribeWrong(finding.bad);
      // Of a large tensor, a part around the worst element.
      Shape offset(shape.size());
      Shape box = shape;
      for (size_t dim = 0; NumElements(box) > compare::kLargestPattern;) {
        box[dim] = (box[dim] + 1) / 2;
        offset[dim] =
            std::min(finding.bad.worst->index[dim] / box[dim] * box[dim], shape[dim] - box[dim]);
        if (box[dim] == 1) ++dim;
      }
      pattern = compare::RecognisePattern(Load(offset, box, actual_.Load(offset, box)), axes_);
    }
    if (pattern) {
      finding.cause = pattern->cause;
      finding.detail = pattern->detail;
    }
    return finding;
  }

 private:
  void Scan(compare::Locator& locator, Shape offset, Shape box) const {
    ThrowIfInterrupted();
    if (NumElements(box) <= kElementsAtOnce) {
      const Tensor actual = actual_.Load(offset, box);
      compare::Comparison piece = Load(offset, box, actual);
      // f64 cannot hold every 64-bit integer, so those are compared by their difference too.
      const bool is_long = actual.dtype() == DType::kI64 || actual.dtype() == DType::kU64;
      if (is_long && expected_.dtype == actual.dtype() && !user_tolerance_) {
        const Tensor differs =
            Cast(Cast(actual - expected_.Load(offset, box), DType::kBool), DType::kF64);
        piece.expected = piece.expected + piece.expected * differs * 0x1p-52;
      }
      locator.Add(0, offset, piece);
      return;
    }
    const size_t dim =
        std::find_if(box.begin(), box.end(), [](int64_t size) { return size > 1; }) - box.begin();
    const int64_t size = std::exchange(box[dim], box[dim] / 2);
    Scan(locator, offset, box);
    offset[dim] += box[dim];
    box[dim] = size - box[dim];
    Scan(locator, offset, box);
  }

  compare::Comparison Load(const Shape& offset, const Shape& box, const Tensor& actual) const {
    const Tensor expected = Cast(expected_.Load(offset, box), DType::kF64);
    if (user_tolerance_) return {actual, expected, user_tolerance_->Around(expected)};
    return {actual, expected,
            compare::ToleranceOfDump(expected, actual_.dtype, expected_.dtype, precision_)};
  }

  std::optional<compare::Precision> precision_;
  std::optional<compare::UserTolerance> user_tolerance_;
  const StoredTensor& actual_;
  const StoredTensor& expected_;
  Names axes_;
};

void RequireEvidence(const Evidence& evidence) {
  if (evidence.elements == 0)
    throw UsageError("the tensors have no elements, so nothing was compared");
  if (evidence.without_numbers.empty()) return;
  throw UsageError(
      fmt::format("both sides are NaN or Inf throughout in {}, which shows nothing. Find out "
                  "why the expected side has no number, or leave that tensor out.",
                  JoinSome(evidence.without_numbers, kMostFindings)));
}

}  // namespace

DiffReport DiffTensors(const std::vector<StoredTensor>& actual,
                       const std::vector<StoredTensor>& expected, const Request& request,
                       Progress& progress) {
  const bool single = actual.size() == 1 && expected.size() == 1;
  std::map<std::string, const StoredTensor*> unpaired;
  for (const StoredTensor& tensor : actual)
    unpaired[single ? expected[0].name : tensor.name] = &tensor;

  if (single && !request.axes.empty() && request.axes.size() != expected[0].shape.size()) {
    throw UsageError(fmt::format("--axes names {}, but the shape is {}",
                                 Count(std::ssize(request.axes), "dim"),
                                 FormatShape(expected[0].shape)));
  }

  DiffReport report = request.NewReport();
  std::vector<Finding> missing;
  int64_t diverging = 0;
  Evidence evidence;
  for (const StoredTensor& wanted : expected) {
    const auto partner = unpaired.extract(wanted.name);
    if (partner.empty()) {
      missing.push_back({.cause = Cause::kMissingTensor,
                         .summary = wanted.name + " is missing",
                         .detail = "Only the expected side has it.",
                         .tensor = wanted.name});
      continue;
    }
    progress.Status("comparing " + wanted.name);
    ++report.trials;
    std::optional<Finding> finding =
        TensorDiff(request, *partner.mapped(), wanted).Run(report.closest_call, evidence);
    if (!finding) continue;
    if (!single)
      finding->summary =
          fmt::format("{}{}: {}", wanted.name,
                      diverging == 0 ? " is the first tensor that diverges" : "", finding->summary);
    ++diverging;
    if (report.findings.size() < kMostFindings) report.findings.push_back(std::move(*finding));
  }
  if (report.trials == 0) {
    throw UsageError(
        fmt::format("no tensor has the same name on both sides; the first are '{}' and '{}'",
                    OneLine(actual[0].name), OneLine(expected[0].name)));
  }
  report.tried.push_back(fmt::format("{} compared, {} diverging, {} missing",
                                     Count(report.trials, "tensor"), diverging, missing.size()));
  report.findings.insert(report.findings.end(), missing.begin(),
                         missing.begin() + std::min(missing.size(), kMostFindings));
  if (report.passed()) RequireEvidence(evidence);
  if (evidence.not_finite > 0)
    report.not_tried.push_back(fmt::format("{} of {}, which are NaN or Inf on both sides",
                                           evidence.not_finite,
                                           Count(evidence.elements, "element")));
  if (!unpaired.empty())
    report.not_tried.push_back(fmt::format("{} that only the actual side has, such as {}",
                                           Count(std::ssize(unpaired), "tensor"),
                                           unpaired.begin()->first));
  return report;
}

}  // namespace heddle::diff
