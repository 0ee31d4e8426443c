#pragma once

// What the tests share. They run in the repository's root.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/process.h"
#include "heddle/tensor/tensor.h"

namespace heddle::testing {

// A suite that runs once on each back end; see HEDDLE_TEST_ON_EACH_DEVICE. Without a GPU the CUDA
// half is skipped, unless HEDDLE_REQUIRE_GPU is set.
class DeviceTest : public ::testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override;

  Device& device() const { return GetDevice(GetParam()); }
  bool on_gpu() const { return GetParam() == DeviceKind::kCuda; }
  const LogicalGpu& gpu();

 private:
  std::optional<LogicalGpu> gpu_;
};

std::string DeviceName(const ::testing::TestParamInfo<DeviceKind>& info);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a class name.
#define HEDDLE_TEST_ON_EACH_DEVICE(Suite)                                                   \
  class Suite : public ::heddle::testing::DeviceTest {};                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(DeviceKind::kCpu, DeviceKind::kCuda), \
                           ::heddle::testing::DeviceName)
// NOLINTEND(bugprone-macro-parentheses)

// The message of the `Thrown` that `action` throws; a test failure if it throws none.
template <typename Thrown = UsageError, typename Action>
std::string MessageOf(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const Thrown& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

#define EXPECT_REFUSED(expression, text) \
  EXPECT_THAT(::heddle::testing::MessageOf([&] { return expression; }), ::testing::HasSubstr(text))

// `count` devices that are all really `device`, so that collectives among them are hybrid.
std::vector<Device*> TwinsOf(Device& device, int count);

// 0, 1, 2, ... in row-major order, plus `start`.
Tensor Iota(const LogicalGpu& gpu, const Shape& shape, DType dtype = DType::kF32, double start = 0);

// Same shapes, and no element further off than `tolerance`; otherwise how many are, and the first.
::testing::AssertionResult Near(const Tensor& actual, const Tensor& expected, double tolerance = 0);

// The heddle program of this build.
Path HeddleProgram();

// Runs it; the output is standard output and error together.
CommandResult RunHeddle(std::vector<std::string> arguments, const Path& folder = {});

// Whether a process is gone, or at least dead, within a few seconds.
bool Ends(pid_t pid);

}  // namespace heddle::testing
