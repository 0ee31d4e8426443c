#pragma once

// The protocol between the judge and a kernel's worker. native_worker.cc and
// python/heddle/_check/worker.py both serve it. Each message is one JSON object on a Channel, and
// bytes that need not be UTF-8, such as a path, are a list of numbers.
//
// "request"   Its other fields                             What the reply adds
// device      device: "cpu" or "cuda"
// load        file, function; for Python also operation,   abilities: those of struct Abilities
//             overrides, maker, problem, keywords, flags,  required: parameters with no default
//             scalars, edited                              notices: what to tell the user
// reload      edited: a list of {file, text}
// map         device, bytes and token of the arena, whose
//             descriptor comes along on the CPU
// run         arguments, sizes, gaps, copy_tensors, view,  results: how many arrays it returned
//             delay_side_work, seconds, compile_seconds,   absent: outputs that it does not give
//             dump_stack, make, watch, soft_seconds,       remark: CUDA's last error
//             trace, count_operations, stopwatch           has_stray_load
//                                                          stray_store: an OutOfBoundsAccess
//                                                          reading: those of struct Reading
// trace                                                    what the last traced run has done
// measure     device, arguments and sizes                  the fields of struct Measurement
// describe                                                 sizes: those of the problem
//
// An argument is {"kind": "integer", value}, {"kind": "real", dtype, value}, or {"kind": "tensor",
// name, dtype, shape, offset, row_stride, access, of, position}, as in ops::Role. A real that is a
// setting has a name too. A run with an output whose access is "gradient" is a backward pass. One
// with "make", which has the fields of struct InputRecipe, only fills inputs. A worker ignores the
// fields that mean nothing in its language.
//
// A "stopwatch" has the arena's "bytes", and "flush_bytes" and "lead" as in class Stopwatch. The
// tensors then come from an image that lies behind the arena, and go back to it.
//
// A reply has a "status", and unless that is "ok" or "wait", a "reason":
//   ok       done
//   refused  the kernel says that it does not take these inputs
//   unable   something that is no fault of the kernel's, such as a missing module
//   error    the kernel has failed; the worker is ended unless the reply says "is_sound"
//   wait     not yet the reply: the run has "seconds" from now

#include <optional>
#include <string_view>

#include "heddle/core/channel.h"
#include "heddle/harness/arena.h"
#include "heddle/report/json.h"

namespace heddle::harness {

struct JsonMessage {
  Json json;
  Descriptor attachment;
};

void SendJson(const Channel& channel, const Json& json, int attachment = -1);
// Nothing if the peer has gone, or has sent anything but an object.
std::optional<JsonMessage> ReceiveJson(const Channel& channel);

Json BytesAsJson(std::string_view bytes);
std::string BytesFromJson(const Json& json);

Json AbilitiesAsJson(const Abilities& abilities);
Abilities AbilitiesFromJson(const Json& json);

Json ReadingAsJson(const Reading& reading);
Reading ReadingFromJson(const Json& json);

// What turns a run into a timed one.
Json StopwatchFields(int64_t arena_bytes, DeviceKind device);

// These give the fields that follow from the problem.
Json RunRequest(const ops::Signature& signature, const ops::Problem& problem, const Arena& arena,
                const BufferSetup& buffers);
Json MeasureRequest(const ops::Problem& problem);

}  // namespace heddle::harness
