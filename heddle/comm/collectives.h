#pragma once

// Collectives among the logical GPUs of one physical device. Position i of a list belongs to the
// group's rank i; DeviceMesh::Groups gives the groups along a mesh axis.
//
// Each is one kernel, ordered with the streams of all its tensors by events: the calls only
// enqueue. Tensors may be strided, uneven or empty, and share one type. Terms are combined in rank
// order, 16-bit floats in fp32, so results repeat bit for bit. An output may be the very input that
// it replaces, but must not overlap any other. A mismatch throws UsageError, which names the rank.

#include <span>

#include "heddle/kernels/reduce_op.h"
#include "heddle/tensor/tensor.h"

namespace heddle::comm {

using Tensors = std::span<const Tensor>;

// Every output gets the reduction of the inputs.
void AllReduce(Tensors inputs, Tensors outputs, ReduceOp op = ReduceOp::kSum);
void Reduce(Tensors inputs, const Tensor& output, ReduceOp op = ReduceOp::kSum);
void Broadcast(const Tensor& input, Tensors outputs);

// The outputs, laid end to end along `dim`, get the reduction of the inputs.
void ReduceScatter(Tensors inputs, Tensors outputs, int dim, ReduceOp op = ReduceOp::kSum);
void Scatter(const Tensor& input, Tensors outputs, int dim);

// Every output gets the inputs, laid end to end along `dim`.
void AllGather(Tensors inputs, Tensors outputs, int dim);
void Gather(Tensors inputs, const Tensor& output, int dim);

// The inputs are pieces of a tensor along `from_dim`; the outputs get its pieces along `to_dim`.
void AllToAll(Tensors inputs, Tensors outputs, int from_dim, int to_dim);

// `received[i]` gets `sent[i]`. Views make any ragged exchange of this.
void SendReceive(Tensors sent, Tensors received);

// Later work on any of `gpus` starts after earlier work on all of them, on whatever devices.
void Barrier(std::span<const LogicalGpu> gpus);

}  // namespace heddle::comm
