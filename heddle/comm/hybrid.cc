// A collective whose ranks lie on several devices, in three steps.
//   Pack: on each device one kernel reduces every route's local terms into outboxes. There is an
//     outbox for each audience, the set of devices that a route goes to, so nothing is packed
//     twice.
//   Cross: the transport carries each outbox to its audience, in one call.
//   Unpack: on each device one kernel reduces what came from the devices, in their order, and
//   stores
//     it to the local destinations.
// So what crosses grows with the devices and not with the ranks. An all-reduce would still send
// everything to everyone; it crosses by the transport's own sum, or as a reduce-scatter and an
// all-gather.

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "heddle/comm/routing.h"
#include "heddle/comm/transport.h"
#include "heddle/comm/world.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/operands.h"

namespace heddle::comm {
namespace {

using Bundle = std::vector<Tensor>;
// A bundle's tensors by the position of their device.
using Shares = std::map<size_t, Bundle>;

// The routing of one device's kernel, which owns the views that it names.
class LocalStep {
 public:
  explicit LocalStep(const Routing& whole) : routing_{whole.name, whole.op} {}

  size_t AddSource(Bundle bundle) { return Add(routing_.sources, std::move(bundle)); }
  size_t AddDestination(Bundle bundle) { return Add(routing_.destinations, std::move(bundle)); }
  void AddRoute(Routing::Route route) { routing_.routes.push_back(std::move(route)); }
  void Run() const { RunFused(routing_); }

 private:
  size_t Add(std::vector<Tensors>& side, Bundle bundle) {
    side.emplace_back(bundles_.emplace_back(std::move(bundle)));
    return side.size() - 1;
  }

  Routing routing_;
  std::deque<Bundle> bundles_;
};

class HybridCollective {
 public:
  explicit HybridCollective(const Routing& routing)
      : devices_(DevicesOf(routing.gpus())), transport_(TransportAmong(devices_)) {
    for (size_t device = 0; device < devices_.size(); ++device)
      position_[devices_[device]] = device;
    call_ = Describe(routing) + " over " + transport_.name();
    if (AnyRemote(devices_)) World::Get().AllGather(ProcessesOf(devices_), call_);
  }

  void Run(const Routing& routing) {
    if (routing.routes.empty()) return;
    const DType dtype = routing.sources[0][0].dtype();
    const bool two_stages =
        std::any_of(routing.sources.begin(), routing.sources.end(),
                    [&](Tensors terms) { return Share(terms).size() < terms.size(); });
    if (two_stages && Commute(routing.op, ReduceOp::kSum) &&
        (routing.op == ReduceOp::kAvg || Is16BitFloat(dtype))) {
      RunAsPlainSum(routing);
    } else if (routing.routes.size() == 1 &&
               Share(routing.sources[routing.routes[0].source]).size() == devices_.size() &&
               Share(routing.destinations[routing.routes[0].destination]).size() ==
                   devices_.size()) {
      RunAllReduce(routing);
    } else {
      RunThroughOutboxes(routing);
    }
  }

 private:
  Shares Share(Tensors bundle) const {
    Shares shares;
    for (const Tensor& tensor : bundle)
      shares[position_.at(&tensor.gpu().device())].push_back(tensor);
    return shares;
  }

  const LogicalGpu& Staging(size_t device) const { return StagingGpu(*devices_[device]); }

  // A mean of means is wrong where devices have unequal numbers of ranks, and a 16-bit sum of sums
  // is rounded twice. A reduction has one source bundle, and fills its destinations.
  void RunAsPlainSum(const Routing& routing) {
    const Tensors terms = routing.sources[0];
    const DType wide = terms[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    Bundle wide_terms;
    for (const Tensor& term : terms) {
      const LogicalGpu& staging = StagingGpu(term.gpu().device());
      wide_terms.push_back(term.dtype() == wide ? term : Cast(To(term, staging), wide));
    }
    std::deque<Bundle> sums;
    Routing plain{routing.name, ReduceOp::kSum, {wide_terms}, {}, routing.routes};
    for (const Tensors outputs : routing.destinations) {
      sums.emplace_back();
      for (const auto& [device, share] : Share(outputs))
        sums.back().emplace_back(Staging(device), share[0].shape(), wide);
      plain.destinations.emplace_back(sums.back());
    }
    Run(plain);
    for (size_t i = 0; i < sums.size(); ++i) {
      auto sum = sums[i].begin();
      for (const auto& [device, share] : Share(routing.destinations[i])) {
        const double count = routing.op == ReduceOp::kAvg ? static_cast<double>(terms.size()) : 1;
        const Tensor result = Cast(Map(BinaryOp::kDivide, *sum++, count), terms[0].dtype());
        for (const Tensor& output : share) Copy(result, output);
      }
    }
  }

  void RunAllReduce(const Routing& routing) {
    const Routing::Route& route = routing.routes[0];
    const Shape origin(route.shape.size());
    Bundle totals;
    for (const auto& [device, share] : Share(routing.sources[route.source])) {
      const Tensor& total = totals.emplace_back(Staging(device), route.shape, share[0].dtype());
      RunFused({routing.name,
                routing.op,
                {share},
                {{&total, 1}},
                {{0, 0, route.source_offset, origin, route.shape}}});
    }
    if (routing.op != ReduceOp::kSum || !transport_.Sum(call_, totals))
      ReduceInPieces(routing, totals);
    for (const auto& [device, share] : Share(routing.destinations[route.destination]))
      RunFused({routing.name,
                routing.op,
                {{&totals[device], 1}},
                {share},
                {{0, 0, origin, route.destination_offset, route.shape}}});
  }

  void ReduceInPieces(const Routing& routing, const Bundle& totals) {
    const int64_t count = totals[0].numel();
    const int64_t piece = CeilDiv(count, std::ssize(totals));
    Bundle flat;
    Bundle pieces;
    std::vector<Shape> starts;
    for (const Tensor& total : totals) {
      const int64_t start = std::min(count, piece * std::ssize(flat));
      pieces.push_back(flat.emplace_back(total.Reshape({count}))
                           .Slice(0, start, std::min(piece, count - start)));
      starts.push_back({start});
    }
    Routing scatter{routing.name, routing.op, {flat}, Singly(pieces)};
    scatter.Connect({{0}}, starts);
    RunThroughOutboxes(scatter);
    Routing gather{routing.name, routing.op, Singly(pieces), {flat}};
    gather.Connect(starts, {{0}});
    RunThroughOutboxes(gather);
  }

  void RunThroughOutboxes(const Routing& routing);

  Devices devices_;
  Transport& transport_;
  std::map<Device*, size_t> position_;
  std::string call_;
};

void HybridCollective::RunThroughOutboxes(const Routing& routing) {
  const DType dtype = routing.sources[0][0].dtype();
  std::vector<Shares> senders;
  std::vector<Shares> receivers;
  std::vector<std::vector<size_t>> audiences;
  for (const Tensors bundle : routing.sources) senders.push_back(Share(bundle));
  for (const Tensors bundle : routing.destinations) {
    audiences.emplace_back();
    for (const auto& [device, share] : receivers.emplace_back(Share(bundle)))
      audiences.back().push_back(device);
  }

  struct Outbox {
    int64_t size = 0;
    int64_t filled = 0;
    std::map<size_t, Tensor> copies;  // At the sender and at each device of the audience.
  };
  std::map<std::pair<size_t, std::vector<size_t>>, Outbox> outboxes;
  // Every route starts on a 16-byte packet, whatever the type.
  const auto room = [&](const Routing::Route& route) {
    return RoundUp(NumElements(route.shape), 16 / SizeOf(dtype));
  };
  for (const Routing::Route& route : routing.routes) {
    for (const auto& [device, share] : senders[route.source])
      outboxes[{device, audiences[route.destination]}].size += room(route);
  }
  std::vector<Transport::Message> messages;
  for (auto& [address, outbox] : outboxes) {
    const auto& [sender, audience] = address;
    const Tensor packed = outbox.copies[sender] = Tensor(Staging(sender), {outbox.size}, dtype);
    for (const size_t device : audience) {
      if (device == sender || (packed.gpu().is_remote() && Staging(device).is_remote())) continue;
      messages.push_back(
          {packed, outbox.copies[device] = Tensor(Staging(device), {outbox.size}, dtype)});
    }
  }

  std::map<size_t, LocalStep> packing;
  std::map<size_t, LocalStep> unpacking;
  for (const Routing::Route& route : routing.routes) {
    const Shape origin(route.shape.size());
    std::map<size_t, Bundle> arrivals;
    for (const auto& [sender, share] : senders[route.source]) {
      Outbox& outbox = outboxes[{sender, audiences[route.destination]}];
      const int64_t start = std::exchange(outbox.filled, outbox.filled + room(route));
      for (const auto& [device, copy] : outbox.copies) {
        if (copy.gpu().is_remote()) continue;
        const Tensor view = copy.Slice(0, start, NumElements(route.shape)).Reshape(route.shape);
        if (receivers[route.destination].contains(device)) arrivals[device].push_back(view);
        if (device != sender) continue;
        LocalStep& step = packing.try_emplace(device, routing).first->second;
        step.AddRoute({step.AddSource(share), step.AddDestination({view}), route.source_offset,
                       origin, route.shape});
      }
    }
    for (auto& [device, terms] : arrivals) {
      LocalStep& step = unpacking.try_emplace(device, routing).first->second;
      step.AddRoute({step.AddSource(std::move(terms)),
                     step.AddDestination(receivers[route.destination].at(device)), origin,
                     route.destination_offset, route.shape});
    }
  }
  for (const auto& [device, step] : packing) step.Run();
  transport_.SendReceive(call_, messages);
  for (const auto& [device, step] : unpacking) step.Run();
}

}  // namespace

void RunHybrid(const Routing& routing) { HybridCollective(routing).Run(routing); }

}  // namespace heddle::comm
