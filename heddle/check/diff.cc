#include "heddle/check/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>

#include "heddle/check/diff_tensors.h"
#include "heddle/check/masks.h"
#include "heddle/check/patterns.h"
#include "heddle/check/recordings/compare.h"
#include "heddle/check/recordings/recording.h"
#include "heddle/check/wording.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/tensor/files.h"

namespace heddle {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kElementsAtOnce = 1 << 20;
constexpr int64_t kLargestPattern = 1 << 24;
constexpr size_t kMostFindings = 3;
constexpr int64_t kFewestLive = 32;
// For normal values, the deviation over the mean size.
constexpr double kTypicalOverMean = 1.25;

// Two correct programs differ by about this part of an element's size plus its row's typical size.
double SlackOf(const check::Precision& precision) {
  if (!IsFloat(precision.dtype)) return 0;
  if (precision.dtype == DType::kBF16) return 0x1p-5;
  return precision.dtype == DType::kF16 || precision.tf32 ? 0x1p-8
         : precision.dtype == DType::kF32                 ? 0x1p-15
                                                          : 0x1p-40;
}

// What the tensors that agree have shown.
struct Evidence {
  int64_t elements = 0;
  int64_t not_finite = 0;
  Names without_numbers;
};

class TensorDiff {
 public:
  TensorDiff(const DiffOptions& options, const StoredTensor& actual, const StoredTensor& expected,
             Names axes)
      : options_(options),
        actual_(actual),
        expected_(expected),
        axes_(std::move(axes)),
        slack_(std::max(
            {SlackOf({actual.dtype}), SlackOf({expected.dtype}),
             options.dtype.empty() ? 0 : SlackOf(check::Precision::Parse(options.dtype))})) {
    // Ids that are off by one are other ids, however large they are.
    if (!IsFloat(actual.dtype) || !IsFloat(expected.dtype)) slack_ = 0;
  }

  std::optional<Finding> Run(double& closest_call, Evidence& evidence) {
    const Shape& shape = expected_.shape;
    Finding finding{
        .cause = "unknown",
        .detail = "The values differ by more than rounding explains, in no known pattern.",
        .tensor = expected_.name};
    for (size_t dim = 0; dim < shape.size(); ++dim)
      finding.shape.emplace_back(axes_[dim], shape[dim]);
    std::optional<check::Explanation> pattern;
    if (actual_.shape != shape) {
      finding.summary = fmt::format("the shape is {}, and should be {}", FormatShape(actual_.shape),
                                    FormatShape(shape));
      finding.bad = check::Locator::Blame(axes_, shape, 1, 0, Shape(shape.size()), shape);
      if (NumElements(shape) == NumElements(actual_.shape) && NumElements(shape) <= kLargestPattern)
        pattern = RecogniseTranspose(Load(Shape(shape.size()), shape, actual_.Load()), axes_);
      if (!pattern) pattern = {"wrong_shape", "The values were not compared."};
    } else {
      check::Locator locator(axes_, shape, 1, false);
      Scan(locator, Shape(shape.size()), shape);
      closest_call = std::max(closest_call, locator.closest_call());
      evidence.elements += locator.compared();
      evidence.not_finite += locator.not_finite();
      if (locator.not_finite() > 0 && locator.not_finite() == locator.compared())
        evidence.without_numbers.push_back(OneLine(expected_.name));
      finding.bad = locator.wrong();
      if (finding.bad.count == 0) return std::nullopt;
      finding.summary = check::Sentence(finding.bad, "wrong");
      // Of a large tensor, a part around the worst element.
      Shape offset(shape.size());
      Shape box = shape;
      for (size_t dim = 0; NumElements(box) > kLargestPattern; dim += box[dim] == 1 ? 1 : 0) {
        box[dim] = (box[dim] + 1) / 2;
        offset[dim] =
            std::min(finding.bad.worst->index[dim] / box[dim] * box[dim], shape[dim] - box[dim]);
      }
      pattern = RecognisePattern(Load(offset, box, actual_.Load(offset, box)), axes_);
    }
    if (pattern)
      std::tie(finding.cause, finding.detail) = std::pair(pattern->cause, pattern->detail);
    return finding;
  }

 private:
  void Scan(check::Locator& locator, Shape offset, Shape box) const {
    ThrowIfInterrupted();
    if (NumElements(box) <= kElementsAtOnce) {
      const Tensor actual = actual_.Load(offset, box);
      check::Comparison piece = Load(offset, box, actual);
      // f64 cannot hold every i64, so those are compared by their difference too.
      if (actual.dtype() == DType::kI64 && expected_.dtype == DType::kI64 && !options_.atol &&
          !options_.rtol) {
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

  check::Comparison Load(const Shape& offset, const Shape& box, const Tensor& actual) const {
    const Tensor expected = Cast(expected_.Load(offset, box), DType::kF64);
    if (options_.atol || options_.rtol)
      return {actual, expected,
              Map(UnaryOp::kAbs, expected) * options_.rtol.value_or(0) + options_.atol.value_or(0)};
    const bool underflows = actual_.dtype == DType::kF16 || expected_.dtype == DType::kF16;
    const Tensor tolerance = check::ToleranceAround(expected, slack_, underflows ? 0x1p-23 : 0);
    return {actual, expected, tolerance};
  }

  const DiffOptions& options_;
  const StoredTensor& actual_;
  const StoredTensor& expected_;
  Names axes_;
  double slack_;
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

bool HaveSameBytes(const Path& one, const Path& other) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(one, ignored) ||
      !std::filesystem::is_regular_file(other, ignored))
    return false;
  using Bytes = std::istreambuf_iterator<char>;
  std::ifstream first(one, std::ios::binary);
  std::ifstream second(other, std::ios::binary);
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

// A file that heddle cannot read may hold the very tensors that differ, unless it is plainly text.
void AccountForSkipped(const std::vector<Path>& skipped, const DiffOptions& options,
                       CheckReport& report) {
  static const std::set<std::string> kText{".cfg", ".html", ".ini", ".json", ".jsonl",
                                           ".log", ".md",   ".py",  ".sh",   ".toml",
                                           ".txt", ".yaml", ".yml"};
  Names others;
  Names may_differ;
  for (const Path& file : std::set<Path>(skipped.begin(), skipped.end())) {
    others.push_back(OneLine(file.string()));
    const bool is_text = kText.contains(Lower(file.extension().string())) ||
                         file.filename().string().starts_with('.') || file.stem() == "README";
    if (report.passed() && !is_text &&
        !HaveSameBytes(options.actual / file, options.expected / file))
      may_differ.push_back(others.back());
  }
  if (!may_differ.empty()) {
    throw UsageError(
        fmt::format("the tensors that heddle can read agree, but the folders also differ in {}, "
                    "which it cannot "
                    "read. Save those as .npy or .safetensors, or name the files to compare.",
                    JoinSome(may_differ, kMostFindings)));
  }
  if (!others.empty())
    report.not_tried.push_back("files that are not .npy or .safetensors: " +
                               JoinSome(others, kMostFindings));
}

// The mean size of the live values, and their number.
std::pair<double, int64_t> MeanOfLive(std::span<const double> values) {
  const check::Masks masks(values);
  double sum = 0;
  int64_t live = 0;
  for (const double value : values) {
    if (!masks.IsLive(value)) continue;
    sum += std::abs(value);
    ++live;
  }
  return {sum / static_cast<double>(std::max<int64_t>(live, 1)), live};
}

}  // namespace

Names check::AxesFor(const std::string& given, const Shape& shape, bool only_tensor) {
  Names axes;
  for (const std::string_view name : Split(given, ",")) axes.emplace_back(Trim(name));
  const std::set<std::string> distinct(axes.begin(), axes.end());
  if (!given.empty()) {
    if (distinct.size() != axes.size() || distinct.contains("") || distinct.contains("rank"))
      throw UsageError("--axes needs different names, and 'rank' is taken");
    if (axes.size() == shape.size()) return axes;
    if (only_tensor)
      throw UsageError(fmt::format("--axes names {}, but the shape is {}",
                                   Count(std::ssize(axes), "dim"), FormatShape(shape)));
  }
  const std::vector<Names> usual{
      {}, {"dim"}, {"token", "dim"}, {"batch", "token", "dim"}, {"batch", "token", "head", "dim"}};
  if (shape.size() < usual.size()) return usual[shape.size()];
  axes.clear();
  while (axes.size() < shape.size()) axes.push_back(fmt::format("axis{}", axes.size()));
  return axes;
}

Tensor check::ToleranceAround(const Tensor& expected, double slack, double least) {
  const Tensor tolerance(LogicalGpu::Host(), expected.shape(), DType::kF64);
  const std::span<const double> values(expected.data<double>(), expected.numel());
  const int64_t row = expected.ndim() == 0 ? 1 : std::max<int64_t>(expected.size(-1), 1);
  for (int64_t begin = 0, end = 0; begin < expected.numel(); begin = end) {
    // A few live values say little about the typical size, so rows are taken together until they
    // have enough. The last rows borrow from those before them.
    double mean = 0;
    for (int64_t length = RoundUp(kFewestLive, row), live = 0; live < kFewestLive; length *= 2) {
      end = std::min(begin + length, expected.numel());
      const int64_t first = std::max<int64_t>(end - length, 0);
      std::tie(mean, live) = MeanOfLive(values.subspan(first, end - first));
      if (length >= expected.numel()) break;
    }
    for (int64_t i = begin; i < end; ++i) {
      const double size = std::isfinite(values[i]) ? std::abs(values[i]) : 0;
      tolerance.data<double>()[i] = slack * (size + kTypicalOverMean * mean) + least;
    }
  }
  return tolerance;
}

CheckReport Diff(const DiffOptions& options, Progress& progress) {
  const bool are_recordings = check::Recording::IsAt(options.actual);
  if (are_recordings != check::Recording::IsAt(options.expected)) {
    throw UsageError(fmt::format("{} is a recording, and {} is not",
                                 (are_recordings ? options.actual : options.expected).string(),
                                 (are_recordings ? options.expected : options.actual).string()));
  }
  if (are_recordings) return check::DiffRecordings(options, progress);
  std::vector<Path> skipped;
  const std::vector<StoredTensor> actual = ReadTensors(options.actual, &skipped);
  CheckReport report =
      check::DiffTensors(actual, ReadTensors(options.expected, &skipped), options, progress);
  AccountForSkipped(skipped, options, report);
  return report;
}

CheckReport check::DiffTensors(const std::vector<StoredTensor>& actual,
                               const std::vector<StoredTensor>& expected,
                               const DiffOptions& options, Progress& progress) {
  const bool single = actual.size() == 1 && expected.size() == 1;
  std::map<std::string, const StoredTensor*> unpaired;
  for (const StoredTensor& tensor : actual)
    unpaired[single ? expected[0].name : tensor.name] = &tensor;

  CheckReport report{
      .command = "diff",
      .subject = {{"actual", options.actual.string()}, {"expected", options.expected.string()}}};
  std::vector<Finding> missing;
  int64_t diverging = 0;
  Evidence evidence;
  for (const StoredTensor& wanted : expected) {
    const auto partner = unpaired.extract(wanted.name);
    if (partner.empty()) {
      missing.push_back({.cause = "missing_tensor",
                         .summary = wanted.name + " is missing",
                         .detail = "Only the expected side has it.",
                         .tensor = wanted.name});
      continue;
    }
    progress.Status("comparing " + wanted.name);
    ++report.trials;
    std::optional<Finding> finding =
        TensorDiff(options, *partner.mapped(), wanted, AxesFor(options.axes, wanted.shape, single))
            .Run(report.closest_call, evidence);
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

}  // namespace heddle
