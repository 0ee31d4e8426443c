#include "heddle/compare/cause.h"

namespace heddle {

// The table is a switch, so that the compiler names a cause that lacks its row.
std::string_view Name(Cause cause) {
  // clang-format off
  switch (cause) {
    case Cause::kUnknown:                return "unknown";
    case Cause::kFloorDivision:          return "floor_division";
    case Cause::kTailUnmasked:           return "tail_unmasked";
    case Cause::kCausalOffByOne:         return "causal_off_by_one";
    case Cause::kCausalMisaligned:       return "causal_misaligned";
    case Cause::kWrongMask:              return "wrong_mask";
    case Cause::kWrongScale:             return "wrong_scale";
    case Cause::kWrongEpsilon:           return "wrong_epsilon";
    case Cause::kNoMaxSubtraction:       return "no_max_subtraction";
    case Cause::kFiniteSentinel:         return "finite_sentinel";
    case Cause::kMissingRescale:         return "missing_rescale";
    case Cause::kWrongStride:            return "wrong_stride";
    case Cause::kWrongOffset:            return "wrong_offset";
    case Cause::kWrongArgument:          return "wrong_argument";
    case Cause::kGateUpSwapped:          return "gate_up_swapped";
    case Cause::kWrongActivation:        return "wrong_activation";
    case Cause::kActivationOverflow:     return "activation_overflow";
    case Cause::kAccumulatorNotReset:    return "accumulator_not_reset";
    case Cause::kPartialReduction:       return "partial_reduction";
    case Cause::kLowPrecision:           return "low_precision";
    case Cause::kSizeBuiltIn:            return "size_built_in";
    case Cause::kOffsetOverflow:         return "offset_overflow";
    case Cause::kMissingBarrier:         return "missing_barrier";
    case Cause::kStateBetweenCalls:      return "state_between_calls";
    case Cause::kOutOfBoundsRead:        return "out_of_bounds_read";
    case Cause::kOutOfBoundsWrite:       return "out_of_bounds_write";
    case Cause::kOutputUnwritten:        return "output_unwritten";
    case Cause::kOutputNotInitialised:   return "output_not_initialised";
    case Cause::kCrash:                  return "crash";
    case Cause::kHang:                   return "hang";
    case Cause::kConstantAdded:          return "constant_added";
    case Cause::kPermuted:               return "permuted";
    case Cause::kWrongShape:             return "wrong_shape";
    case Cause::kMissingTensor:          return "missing_tensor";
    case Cause::kMissingReduction:       return "missing_reduction";
    case Cause::kBiasRepeated:           return "bias_repeated";
    case Cause::kMissingGradient:        return "missing_gradient";
    case Cause::kWeightsDiffer:          return "weights_differ";
    case Cause::kInputsDiffer:           return "inputs_differ";
    case Cause::kMinusInfinity:          return "minus_infinity";
    case Cause::kLaunchRefused:          return "launch_refused";
    case Cause::kUnusedSlotRead:         return "unused_slot_read";
    case Cause::kUnfinishedWork:         return "unfinished_work";
    case Cause::kScaledByRanks:        return "scaled_by_ranks";
    case Cause::kScaledByMicroBatches: return "scaled_by_micro_batches";
    case Cause::kMeanOfMeans:          return "mean_of_means";
    case Cause::kLocalNorm:            return "local_norm";
    case Cause::kReplicasInNorm:       return "replicas_in_norm";
    case Cause::kClippingDiffers:      return "clipping_differs";
    case Cause::kLearningRateDiffers:  return "learning_rate_differs";
    case Cause::kOptimizerDiffers:     return "optimizer_differs";
    case Cause::kNotUpdated:           return "not_updated";
    case Cause::kModuleSkipped:        return "module_skipped";
  }
  // clang-format on
  return {};
}

}  // namespace heddle
