// Public.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

// Why a result is wrong. docs/check.md and docs/diff.md explain each cause under its name.
enum class Cause : uint8_t {
  kUnknown,
  kFloorDivision,
  kTailUnmasked,
  kCausalOffByOne,
  kCausalMisaligned,
  kWrongMask,
  kWrongScale,
  kWrongEpsilon,
  kNoMaxSubtraction,
  kFiniteSentinel,
  kMissingRescale,
  kWrongStride,
  kWrongOffset,
  kWrongArgument,
  kGateUpSwapped,
  kWrongActivation,
  kActivationOverflow,
  kAccumulatorNotReset,
  kPartialReduction,
  kLowPrecision,
  kSizeBuiltIn,
  kOffsetOverflow,
  kMissingBarrier,
  kStateBetweenCalls,
  kOutOfBoundsRead,
  kOutOfBoundsWrite,
  kOutputUnwritten,
  kOutputNotInitialised,
  kCrash,
  kHang,
  kConstantAdded,
  kPermuted,
  kWrongShape,
  kMissingTensor,
  kMissingReduction,
  kBiasRepeated,
  kMissingGradient,
  kWeightsDiffer,
  kInputsDiffer,
  kMinusInfinity,
  kLaunchRefused,
  kUnusedSlotRead,
  kUnfinishedWork,
  kScaledByRanks,
  kScaledByMicroBatches,
  kMeanOfMeans,
  kLocalNorm,
  kReplicasInNorm,
  kClippingDiffers,
  kLearningRateDiffers,
  kOptimizerDiffers,
  kNotUpdated,
  kModuleSkipped,
};

// The word that reports use, such as "floor_division". Scripts rely on it, so it never changes.
std::string_view Name(Cause cause);

}  // namespace heddle
