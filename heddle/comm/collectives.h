// Public.
#pragma once

// Collectives among logical GPUs. Position i of a list belongs to the group's rank i;
// DeviceMesh::Groups gives the groups along a mesh axis.
//
// Tensors may be strided, uneven or empty, and share one type. An output may be the very input that
// it replaces, but must not overlap any other. A mismatch throws UsageError, which names the rank.
//
// Within one physical device each is one kernel, ordered with the streams of all its tensors by
// events: the calls only enqueue. Terms are combined in rank order, 16-bit floats in fp32, so
// results repeat bit for bit.
//
// Across devices the ranks of each device combine first, and the call blocks until the crossing is
// over. Every process with a rank in the group passes the whole lists, remote tensors included. If
// they differ, or a process dies or stalls, all throw PeerError.

#include <span>

#include "heddle/core/call_site.h"
#include "heddle/kernels/reduce_op.h"
#include "heddle/tensor/tensor.h"

namespace heddle::comm {

using Tensors = std::span<const Tensor>;

// Every output gets the reduction of the inputs.
void AllReduce(Tensors inputs, Tensors outputs, ReduceOp op = ReduceOp::kSum,
               CallSite site = CallSite::Here());
void Reduce(Tensors inputs, const Tensor& output, ReduceOp op = ReduceOp::kSum,
            CallSite site = CallSite::Here());
void Broadcast(const Tensor& input, Tensors outputs, CallSite site = CallSite::Here());

// The outputs, laid end to end along `dim`, get the reduction of the inputs.
void ReduceScatter(Tensors inputs, Tensors outputs, int dim, ReduceOp op = ReduceOp::kSum,
                   CallSite site = CallSite::Here());
void Scatter(const Tensor& input, Tensors outputs, int dim, CallSite site = CallSite::Here());

// Every output gets the inputs, laid end to end along `dim`.
void AllGather(Tensors inputs, Tensors outputs, int dim, CallSite site = CallSite::Here());
void Gather(Tensors inputs, const Tensor& output, int dim, CallSite site = CallSite::Here());

// The inputs are pieces of a tensor along `from_dim`; the outputs get its pieces along `to_dim`.
void AllToAll(Tensors inputs, Tensors outputs, int from_dim, int to_dim,
              CallSite site = CallSite::Here());

// `received[i]` gets `sent[i]`. Views make any ragged exchange of this.
void SendReceive(Tensors sent, Tensors received, CallSite site = CallSite::Here());

// Later work on any of `gpus` starts after earlier work on all of them, on whatever devices.
void Barrier(std::span<const LogicalGpu> gpus, CallSite site = CallSite::Here());

}  // namespace heddle::comm
