# Flags for heddle's own targets, as the interface library heddle_options, and ccache.
add_library(heddle_options INTERFACE)
set(cxx_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -fopenmp-simd -fno-math-errno
  -fno-semantic-interposition)
set(cuda_flags --expt-relaxed-constexpr -Xcompiler=-Wall)
# With a sanitizer, g++ 12 warns wrongly inside <regex>.
if(HEDDLE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND cxx_flags -Wno-maybe-uninitialized)
endif()
if(HEDDLE_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
target_compile_options(heddle_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

if(HEDDLE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${HEDDLE_SANITIZE}>"
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${HEDDLE_SANITIZE})
endif()

# -O3 pays in the numeric loops alone; elsewhere it only lengthens the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
file(GLOB numeric_sources CONFIGURE_DEPENDS heddle/kernels/cpu/*.cc heddle/kernels/reference/*.cc)
set_property(SOURCE ${numeric_sources} APPEND PROPERTY COMPILE_OPTIONS
  "$<$<CONFIG:Release>:-O3;-fno-trapping-math>")
set_property(SOURCE heddle/kernels/cpu/attention.cc heddle/kernels/cpu/matmul.cc APPEND
  PROPERTY COMPILE_OPTIONS -ffp-contract=fast)

# The commands spend their time in the layers below, and compile a third sooner at -O1.
set(command_pattern
  "^heddle/(check|compare|diff|fabric|fix|forecast|harness|job|launch|ops|reduce|report|triage)/.*\\.cc$")
set(command_loops_pattern "/(locator|host_hardware)\\.cc$")
# Every collective of a launched job runs through the board.
string(APPEND command_loops_pattern "|^heddle/launch/board/")
# Triage reads millions of entries.
string(APPEND command_loops_pattern "|^heddle/triage/readers/(dump|plain_data)\\.cc$")
set(command_flags $<$<CONFIG:Release>:-O1>)

find_program(HEDDLE_CCACHE ccache)
if(HEDDLE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, other checkouts of the same sources share the cache.
  foreach(language C CXX CUDA)
    set(CMAKE_${language}_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros ${HEDDLE_CCACHE})
  endforeach()
endif()
