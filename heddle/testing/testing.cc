#include "heddle/testing/testing.h"

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "heddle/core/machine.h"
#include "heddle/kernels/copy.h"

namespace heddle::testing {

namespace {

// Bazel gives a test a folder of its own, but no home for the cache of kernels.
[[maybe_unused]] const bool kHasHome = [] {
  const char* own = std::getenv("TEST_TMPDIR");
  return own == nullptr || setenv("HOME", own, /*replace=*/0) == 0;
}();

}  // namespace

void DeviceTest::SetUp() {
  if (!on_gpu() || CudaDeviceCount() > 0) return;
  ASSERT_EQ(std::getenv("HEDDLE_REQUIRE_GPU"), nullptr) << WhyNoCuda();
  GTEST_SKIP() << WhyNoCuda();
}

const LogicalGpu& DeviceTest::gpu() {
  if (!gpu_) gpu_.emplace(device());
  return *gpu_;
}

std::string DeviceName(const ::testing::TestParamInfo<DeviceKind>& info) {
  return std::string(Name(info.param));
}

std::vector<Device*> TwinsOf(Device& device, int count) {
  class Twin final : public Device {
   public:
    explicit Twin(Device& real) : Device(real.info()), real_(real) {}
    std::unique_ptr<Stream> NewStream() override { return real_.NewStream(); }
    void AwaitForeignWork() override { real_.AwaitForeignWork(); }
    SharedMemory NewSharedMemory(int64_t bytes) override { return real_.NewSharedMemory(bytes); }
    SharedMemory OpenSharedMemory(const SharedMemory& remote) override {
      return real_.OpenSharedMemory(remote);
    }

   private:
    Device& real_;
  };
  static auto& twins = *new std::map<std::pair<Device*, int>, Twin>;
  std::vector<Device*> devices{&device};
  for (int i = 1; i < count; ++i)
    devices.push_back(&twins.try_emplace({&device, i}, device).first->second);
  return devices;
}

Tensor Iota(const LogicalGpu& gpu, const Shape& shape, DType dtype, double start) {
  std::vector<double> values(NumElements(shape));
  std::iota(values.begin(), values.end(), start);
  return FromValues(gpu, shape, dtype, values);
}

::testing::AssertionResult Near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << "got " << actual.Describe() << ", expected " << expected.Describe();
  }
  const std::vector<double> got = ToValues(actual);
  const std::vector<double> wanted = ToValues(expected);
  std::vector<int64_t> bad;
  for (int64_t i = 0; i < actual.numel(); ++i) {
    if (got[i] != wanted[i] && !(std::abs(got[i] - wanted[i]) <= tolerance)) bad.push_back(i);
  }
  if (bad.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << bad.size() << " elements of " << actual.Describe() << " differ; the first, at "
         << FormatShape(Unravel(bad[0], actual.shape())) << ", is " << got[bad[0]]
         << " and should be " << wanted[bad[0]];
}

Path HeddleProgram() {
  // Bazel's tests do not lie beside the programs.
  const char* named = std::getenv("HEDDLE_TEST_PROGRAM");
  return named != nullptr ? std::filesystem::canonical(named)
                          : ThisProgram().parent_path() / "heddle";
}

CommandResult RunHeddle(std::vector<std::string> arguments, const Path& folder) {
  arguments.insert(arguments.begin(), HeddleProgram());
  return RunCommand({.argv = arguments, .folder = folder}, Deadline::After(500));
}

bool Ends(pid_t pid) {
  return PollUntil([&] { return !IsAlive(pid); }, Deadline::After(10));
}

}  // namespace heddle::testing
