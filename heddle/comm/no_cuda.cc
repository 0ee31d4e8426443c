#include "heddle/comm/nccl_transport.h"
#include "heddle/core/error.h"

namespace heddle::comm {

Transport& NcclAmong(const Devices& /*devices*/) { throw DeviceError(WhyNoCuda()); }

double TimeNcclAllReduces(const Devices& /*devices*/, const std::vector<Tensor>& /*inputs*/,
                          const std::vector<Tensor>& /*outputs*/, int /*count*/) {
  throw DeviceError(WhyNoCuda());
}

std::string DescribeNccl() { throw DeviceError(WhyNoCuda()); }

}  // namespace heddle::comm
