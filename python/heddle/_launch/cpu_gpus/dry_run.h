#pragma once

namespace heddle::cpu_gpus {

// Whether large operators are skipped, as they are for `heddle forecast`.
bool IsDryRun();

}  // namespace heddle::cpu_gpus
