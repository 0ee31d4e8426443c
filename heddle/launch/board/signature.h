#pragma once

// A call's signature is what the script asked for, as text that the rank writes once for each kind
// of call that it makes. Each line is a field and its value, such as "dtype=float32":
//
//   kind       CallKind's number          operation, reduce_op, dtype, device
//   peer, tag  `peer` is a rank of the job
//   gpu        on a first call of NCCL's  setup: the call makes a communicator
//   subject, library_site, script_site, shadows
//   shape      sizes with commas between them, on a line for each tensor
//
// A field that does not apply is left out. Two collectives with equal signatures nearly always
// agree, so the usual case costs one comparison of strings.

#include <string_view>

#include "heddle/job/job_state.h"

namespace heddle::launch {

// Fills the fields named above. Throws UsageError for any other, or for a malformed number.
job::Call ParseSignature(std::string_view signature);

// Equal signatures that do so disagree, since ranks must be on different GPUs.
bool NamesGpu(std::string_view signature);

}  // namespace heddle::launch
