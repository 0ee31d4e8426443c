// Runs a whole TransferPlan as one kernel.
// Tiling: blockIdx.y picks the transfer, and a thread owns a packet of 16 bytes of one row. It
// reads
//   that packet from each source in order, and writes the result to each destination.
// Invariants: only its owner touches a packet, so a destination may be a source. Packets that are
//   unaligned, strided or cut short by the row's end move an element at a time.

#include <cstring>
#include <vector>

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/packet.cuh"
#include "heddle/kernels/cuda/workspace.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

constexpr int kSource = Transfer::kSource;
constexpr int kDestination = Transfer::kDestination;

// A small plan travels in the kernel's arguments, which spares it an upload.
struct Table {
  static constexpr int kInlineTransfers = 8;
  static constexpr int kInlinePointers = 64;

  const Transfer* uploaded_transfers;
  std::byte* const* uploaded_pointers;
  int transfer_count;
  ReduceOp op;
  bool bases_aligned;
  std::byte* pointers[kInlinePointers];
  Transfer transfers[kInlineTransfers];
};

// Moves one U, which is a T or a Packet of them, at `from` in the sources to `to` in the
// destinations.
template <typename T, typename U, bool kReduces>
__device__ void Move(const Transfer& transfer, std::byte* const* pointers, ReduceOp op,
                     int64_t from, int64_t to) {
  constexpr int kLanes = sizeof(U) / sizeof(T);
  const auto load = [&](int source) {
    return *reinterpret_cast<const U*>(
        reinterpret_cast<const T*>(pointers[transfer.first[kSource] + source]) + from);
  };
  U result = load(0);
  if constexpr (kReduces) {
    using Total = Accumulator<T>;
    const int sources = transfer.count[kSource];
    T* lanes = reinterpret_cast<T*>(&result);
    Total totals[kLanes];
    for (int i = 0; i < kLanes; ++i) totals[i] = Convert<Total>(lanes[i]);
    const auto accumulate = [&](auto step) {
#pragma unroll(kLanes > 1 && kLanes <= 8 ? 4 : 1)
      for (int source = 1; source < sources; ++source) {
        const U terms = load(source);
        for (int i = 0; i < kLanes; ++i) {
          totals[i] = Apply(step, totals[i], Convert<Total>(reinterpret_cast<const T*>(&terms)[i]));
        }
      }
    };
    if (StepOf(op) == BinaryOp::kAdd) {
      accumulate(BinaryOp::kAdd);
    } else {
      accumulate(op == ReduceOp::kMax ? BinaryOp::kMax : BinaryOp::kMin);
    }
    for (int i = 0; i < kLanes; ++i) lanes[i] = Finish<T>(op, totals[i], sources);
  }
#pragma unroll 1
  for (int i = 0; i < transfer.count[kDestination]; ++i) {
    *reinterpret_cast<U*>(reinterpret_cast<T*>(pointers[transfer.first[kDestination] + i]) + to) =
        result;
  }
}

template <typename T, bool kReduces>
__global__ void __launch_bounds__(kLoopThreads)
    TransferKernel(const __grid_constant__ Table table) {
  constexpr int kLength = Packet<T>::kLength;
  const Transfer* transfers = table.uploaded_transfers ? table.uploaded_transfers : table.transfers;
  std::byte* const* pointers = table.uploaded_pointers ? table.uploaded_pointers : table.pointers;
  for (int index = blockIdx.y; index < table.transfer_count; index += gridDim.y) {
    const Transfer& transfer = transfers[index];
    const StridedLoop<2>& loop = transfer.loop;
    const bool dense =
        table.bases_aligned && loop.step(kSource) == 1 && loop.step(kDestination) == 1;
    const int64_t packets_in_row = CeilDiv(loop.row_length(), kLength);
    for (int64_t packet = ThreadIndex(); packet < loop.rows * packets_in_row;
         packet += ThreadCount()) {
      const int64_t row = loop.rows == 1 ? 0 : packet / packets_in_row;
      const int64_t column = (packet - row * packets_in_row) * kLength;
      const auto at = loop.At(row, column);
      const int64_t from = transfer.offset[kSource] + at.of[kSource];
      const int64_t to = transfer.offset[kDestination] + at.of[kDestination];
      const int length = min(int64_t{kLength}, loop.row_length() - column);
      if (dense && length == kLength && (from | to) % kLength == 0) {
        Move<T, Packet<T>, kReduces>(transfer, pointers, table.op, from, to);
        continue;
      }
#pragma unroll 1
      for (int i = 0; i < length; ++i) {
        Move<T, T, kReduces>(transfer, pointers, table.op, from + i * loop.step(kSource),
                             to + i * loop.step(kDestination));
      }
    }
  }
}

// A plan that only copies needs a kernel for its element's size, whatever the type.
auto* KernelFor(DType dtype, bool reduces) {
  if (reduces) return VisitDType(dtype, []<typename T>(T) { return &TransferKernel<T, true>; });
  switch (SizeOf(dtype)) {
    case 1:
      return &TransferKernel<int8_t, false>;
    case 2:
      return &TransferKernel<int16_t, false>;
    case 4:
      return &TransferKernel<int32_t, false>;
    default:
      return &TransferKernel<int64_t, false>;
  }
}

template <typename T>
std::shared_ptr<std::byte> Place(const LogicalGpu& gpu, const std::vector<T>& items,
                                 std::span<T> in_arguments) {
  if (items.size() <= in_arguments.size()) {
    std::copy(items.begin(), items.end(), in_arguments.begin());
    return nullptr;
  }
  const int64_t bytes = items.size() * sizeof(T);
  std::shared_ptr<std::byte> uploaded = Workspace(gpu, bytes);
  Upload(gpu.stream(), uploaded.get(), items.data(), bytes);
  return uploaded;
}

}  // namespace

void RunTransfers(const LogicalGpu& gpu, TransferPlan plan) {
  Table table{.transfer_count = static_cast<int>(plan.transfers.size()),
              .op = plan.op,
              .bases_aligned = true};
  const auto transfers = Place<Transfer>(gpu, plan.transfers, table.transfers);
  const auto pointers = Place<std::byte*>(gpu, plan.pointers, table.pointers);
  table.uploaded_transfers = reinterpret_cast<const Transfer*>(transfers.get());
  table.uploaded_pointers = reinterpret_cast<std::byte* const*>(pointers.get());
  for (std::byte* pointer : plan.pointers) {
    if (!AreAlignedForPackets(pointer)) table.bases_aligned = false;
  }

  int64_t most_packets = 0;
  bool reduces = false;
  for (const Transfer& transfer : plan.transfers) {
    const int64_t packets_in_row = CeilDiv(transfer.loop.row_length() * SizeOf(plan.dtype), 16);
    most_packets = std::max(most_packets, transfer.loop.rows * packets_in_row);
    if (transfer.count[kSource] > 1) reduces = true;
  }
  LaunchShape shape = LoopOver(most_packets);
  shape.blocks_y = std::min(table.transfer_count, 65535);
  Launch(gpu, KernelFor(plan.dtype, reduces), shape, table);
}

}  // namespace heddle::cuda
