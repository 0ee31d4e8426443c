#include "heddle/comm/board/parcels.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "heddle/comm/board/fold.h"
#include "heddle/core/sizes.h"

namespace heddle::comm {
namespace {

// Eight sizes to each doubling: few enough to be reused, and close enough to waste little.
int64_t BlockSize(int64_t bytes, int64_t least) {
  return RoundUp(bytes, std::max<int64_t>(least, std::bit_floor<uint64_t>(bytes) / 8));
}

// Hands out neighbouring parts of a block.
class Carver {
 public:
  explicit Carver(std::byte* start) : next_(start) {}

  template <typename T>
  T* Take(int64_t count) {
    T* items = reinterpret_cast<T*>(next_);
    std::uninitialized_default_construct_n(items, count);
    next_ += RoundUp(count * int64_t{sizeof(T)}, 8);
    return items;
  }

  const char* Keep(std::string_view text) {
    char* kept = Take<char>(std::ssize(text) + 1);
    kept[text.copy(kept, text.size())] = 0;
    return kept;
  }

 private:
  std::byte* next_;
};

void Copy(Stream* stream, std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  // On the CPU, the ranks are the parallelism.
  if (stream == nullptr) std::memcpy(to, from, bytes);
  if (stream != nullptr) stream->CopyBytes(to, from, bytes);
}

}  // namespace

const LogicalGpu& Parcels::Gpu(int index) {
  if (index == kOnHost) return LogicalGpu::Host();
  const std::lock_guard lock(mutex_);
  return gpus_.try_emplace(index, CudaDevice(index)).first->second;
}

std::shared_ptr<Stream> Parcels::StreamOf(const Call& call) {
  if (call.gpu == kOnHost) return nullptr;
  if (call.stream) return CudaDevice(call.gpu).AdoptStream(*call.stream);
  return {&Gpu(call.gpu).stream(), [](Stream* /*kept*/) {}};
}

void Parcels::Reclaim() {
  std::erase_if(lent_, [&](const Block& block) {
    if (block.entry->state != Entry::State::kReleased) return false;
    for (auto& [bytes, on_gpu] : gpu_blocks_) {
      if (on_gpu.user == block.entry) on_gpu.user = nullptr;
    }
    spare_.emplace(block.bytes, reinterpret_cast<std::byte*>(block.entry));
    return true;
  });
}

std::byte* Parcels::TakeFromBoard(int64_t bytes) {
  bytes = BlockSize(bytes, 4096);
  const std::lock_guard lock(mutex_);
  Reclaim();
  std::byte* block = nullptr;
  // A small call must not tie up a large block.
  if (const auto fit = spare_.lower_bound(bytes); fit != spare_.end() && fit->first <= 4 * bytes) {
    bytes = fit->first;
    block = spare_.extract(fit).mapped();
  } else {
    block = board_.Allocate(bytes);
  }
  lent_.push_back({new (block) Entry, bytes});
  return block;
}

// Blocks are never freed, since other ranks keep them open.
const SharedMemory& Parcels::TakeFromGpu(int gpu, int64_t bytes, const Entry& user) {
  const std::lock_guard lock(mutex_);
  auto fit = std::find_if(gpu_blocks_.lower_bound(bytes), gpu_blocks_.end(), [&](const auto& item) {
    return item.second.user == nullptr && item.second.gpu == gpu;
  });
  if (fit == gpu_blocks_.end()) {
    // CUDA shares whole pages of 2 MiB.
    bytes = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 2 << 20)));
    fit = gpu_blocks_.emplace(bytes, GpuBlock{CudaDevice(gpu).NewSharedMemory(bytes), gpu});
    opened_[fit->second.memory.token] = fit->second.memory;
  }
  fit->second.user = &user;
  return fit->second.memory;
}

std::byte* Parcels::Open(const Entry& entry, int gpu) {
  if (gpu == kOnHost || entry.starts[entry.inputs] == 0) return entry.parcel.get();
  const std::lock_guard lock(mutex_);
  const std::string token = entry.token.text();
  if (!opened_.contains(token)) opened_[token] = CudaDevice(gpu).OpenSharedMemory({.token = token});
  return opened_[token].data.get();
}

bool Parcels::AreOnLoan() {
  const std::lock_guard lock(mutex_);
  Reclaim();
  return std::any_of(gpu_blocks_.begin(), gpu_blocks_.end(), [](const auto& item) {
    return item.second.user != nullptr && item.second.user->state != Entry::State::kQueued;
  });
}

Entry& Parcels::Pack(const Call& call, int members) {
  int64_t payload = 0;
  for (const Piece& piece : call.inputs) payload += piece.bytes;
  const size_t words = call.inputs.size() + call.outputs.size() + members + 8;
  const size_t letters = call.terms.size() + call.description.size() + call.site.size();
  const int64_t heading = RoundUp(static_cast<int64_t>(sizeof(Entry) + 8 * words + letters), 256);
  std::byte* block = TakeFromBoard(heading + (call.gpu == kOnHost ? payload : 0));

  Entry& entry = *reinterpret_cast<Entry*>(block);
  entry.kind = call.kind;
  entry.is_finite = call.is_finite;
  entry.peer = call.peer;
  entry.tag = call.tag;
  entry.inputs = static_cast<int>(call.inputs.size());
  entry.outputs = static_cast<int>(call.outputs.size());
  Carver carver(block + sizeof(Entry));
  entry.terms.Set(carver.Keep(call.terms));
  entry.description.Set(carver.Keep(call.description));
  entry.site.Set(carver.Keep(call.site));
  entry.roster.Set(carver.Take<Link<Entry>>(members));
  entry.starts.Set(carver.Take<int64_t>(entry.inputs + 1));
  entry.output_bytes.Set(carver.Take<int64_t>(entry.outputs));
  entry.starts[0] = 0;
  for (int i = 0; i < entry.inputs; ++i)
    entry.starts[i + 1] = entry.starts[i] + call.inputs[i].bytes;
  for (int i = 0; i < entry.outputs; ++i) entry.output_bytes[i] = call.outputs[i].bytes;
  entry.parcel.Set(block + heading);
  if (payload == 0) return entry;

  if (call.gpu != kOnHost) entry.token.Set(TakeFromGpu(call.gpu, payload, entry).token);
  std::byte* parcel = Open(entry, call.gpu);
  const std::shared_ptr<Stream> stream = StreamOf(call);
  for (int i = 0; i < entry.inputs; ++i)
    Copy(stream.get(), parcel + entry.starts[i], call.inputs[i].data, call.inputs[i].bytes);
  if (stream) stream->Synchronize();
  return entry;
}

void Parcels::Fold(const Call& call, Meeting meeting, int input, std::byte* result) {
  const int64_t bytes = meeting[0]->input_bytes(input);
  if (bytes == 0) return;
  std::vector<std::byte*> terms;
  for (const Entry* entry : meeting) terms.push_back(Open(*entry, call.gpu) + entry->starts[input]);
  comm::Fold(Gpu(call.gpu), call.op, call.dtype, std::move(terms), result,
             bytes / SizeOf(call.dtype));
}

void Parcels::Prepare(const Call& call, Meeting meeting, const Entry& chair) {
  if (call.kind == CallKind::kAllReduce) Fold(call, meeting, 0, Open(chair, call.gpu));
}

EventPtr Parcels::Unpack(const Call& call, Meeting meeting, const Entry& own) {
  if (call.outputs.empty()) return nullptr;
  if (call.kind == CallKind::kReduce || call.kind == CallKind::kReduceScatter) {
    Fold(call, meeting, call.kind == CallKind::kReduce ? 0 : own.position, call.outputs[0].data);
    return nullptr;
  }
  const bool has_root = call.kind == CallKind::kBroadcast || call.kind == CallKind::kScatter;
  const bool is_dealt = call.kind == CallKind::kScatter || call.kind == CallKind::kAllToAll;
  const std::shared_ptr<Stream> stream = StreamOf(call);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Entry& from =
        call.kind == CallKind::kAllReduce ? *own.chair.get() : *meeting[has_root ? call.peer : i];
    const int input = is_dealt ? own.position : 0;
    Copy(stream.get(), call.outputs[i].data, Open(from, call.gpu) + from.starts[input],
         std::min(call.outputs[i].bytes, from.input_bytes(input)));
  }
  if (call.stream) return stream->Record();
  if (stream) stream->Synchronize();
  return nullptr;
}

}  // namespace heddle::comm
