#pragma once

#include <span>
#include <string>
#include <vector>

#include "heddle/reduce/program.h"
#include "heddle/reduce/trace.h"

namespace heddle::reduce {

// Says which candidates still fail. The search knows no more of the outside world than this.
class Oracle {
 public:
  virtual ~Oracle() = default;

  // How many candidates Test takes at once.
  virtual int jobs() const { return 1; }
  virtual std::vector<bool> Test(std::span<const Program* const> candidates) = 0;

  // Whether a candidate is out of the question, without a run.
  virtual bool Forbids(const syntax::Text& /*candidate*/) const { return false; }
  // Whether the failure's message is put together at run time, and must stay so.
  virtual bool message_is_computed() const { return false; }

  // `mode` is "lines" or "values". Empty where tracing is impossible or changes the failure.
  virtual Trace TraceOf(const Program& /*program*/, std::string_view /*mode*/) { return {}; }
};

}  // namespace heddle::reduce
