#pragma once

#include <cstdint>

namespace heddle::cuda {

// What a thread moves with one instruction.
template <typename T, int kCount = 16 / sizeof(T)>
struct alignas(kCount * sizeof(T)) Packet {
  static constexpr int kLength = kCount;
  T lanes[kLength];
};

template <typename... Pointers>
bool AreAlignedForPackets(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

}  // namespace heddle::cuda
