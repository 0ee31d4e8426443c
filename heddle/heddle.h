// Public.
#pragma once

// The library's public interface: the headers that this one reaches, which say so in their first
// line. What they declare stays compatible from release to release, unless it is marked internal.
// Structs and enums gain members at their ends. Every other header is internal.

#include "heddle/check/check.h"
#include "heddle/comm/collectives.h"
#include "heddle/comm/processes.h"
#include "heddle/comm/trace.h"
#include "heddle/core/error.h"
#include "heddle/device/tasks.h"
#include "heddle/diff/diff.h"
#include "heddle/fabric/fabric.h"
#include "heddle/fix/fix.h"
#include "heddle/kernels/attention.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/normalise.h"
#include "heddle/kernels/reduce.h"
#include "heddle/mesh/collectives.h"
#include "heddle/mesh/dtensor.h"
#include "heddle/mesh/layers.h"
#include "heddle/mesh/ops.h"
#include "heddle/mesh/replicas.h"
#include "heddle/reduce/reduce.h"
