# Takes each library from the system or from what tools/setup put under .deps, and otherwise from
# the source pinned in tools/pins.json.
set(deps_dir ${PROJECT_SOURCE_DIR}/.deps)
list(APPEND CMAKE_PREFIX_PATH ${deps_dir}/conda)

# An environment that happens to be active, or first on PATH, must not lend its libraries: what is
# installed would stop working without it. One whose own compiler is used was chosen on purpose.
foreach(prefix $ENV{CONDA_PREFIX} ${CMAKE_SYSTEM_PREFIX_PATH})
  cmake_path(IS_PREFIX prefix "${CMAKE_CXX_COMPILER}" has_the_compiler)
  cmake_path(IS_PREFIX deps_dir "${prefix}" is_ours)
  if(EXISTS ${prefix}/conda-meta AND NOT has_the_compiler AND NOT is_ours)
    list(APPEND CMAKE_IGNORE_PREFIX_PATH ${prefix})
  endif()
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/pins.json)

# Sets `folder` to the sources of a pin, or to the user's own if HEDDLE_REPOSITORY_<name> is set.
function(heddle_fetch name folder)
  if(HEDDLE_REPOSITORY_${name})
    set(${folder} ${HEDDLE_REPOSITORY_${name}} PARENT_SCOPE)
    return()
  endif()
  find_program(python NAMES ${Python_EXECUTABLE} python3 NO_CACHE REQUIRED)
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND ${python} ${PROJECT_SOURCE_DIR}/tools/fetch.py ${name} ${deps_dir}/sources/${name})
  set(${folder} ${deps_dir}/sources/${name} PARENT_SCOPE)
endfunction()

macro(heddle_require package version)
  if(NOT HEDDLE_REPOSITORY_${package})
    find_package(${package} ${version} CONFIG QUIET NO_SYSTEM_ENVIRONMENT_PATH)
  endif()
  if(NOT ${package}_FOUND)
    message(STATUS "heddle: building ${package} from its sources")
    heddle_fetch(${package} sources)
    add_subdirectory(${sources} ${package} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endmacro()

find_package(Threads REQUIRED)
heddle_require(fmt 9)
heddle_require(nlohmann_json 3.10)
heddle_require(CLI11 2.1)

# Each of the libraries below is a header that one source file includes, and only that file gets its
# folder. As a system folder, it is exempt from heddle's warnings.
function(heddle_use_header name source)
  heddle_fetch(${name} sources)
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -isystem ${sources})
endfunction()

heddle_use_header(xxHash heddle/core/text.cc)
heddle_use_header(stb heddle/report/font.cc)
heddle_use_header(stb heddle/report/png.cc)

# The font becomes a list of its bytes, which font.cc includes.
heddle_fetch(dejavu font_dir)
file(READ ${font_dir}/DejaVuSansMono.ttf font_bytes HEX)
string(REGEX REPLACE ".." "0x\\0," font_bytes "${font_bytes}")
file(CONFIGURE OUTPUT font/DejaVuSansMono.inc CONTENT "@font_bytes@\n" @ONLY)
set_property(SOURCE heddle/report/font.cc APPEND PROPERTY INCLUDE_DIRECTORIES
  ${PROJECT_BINARY_DIR}/font)

if(HEDDLE_HAS_CUDA)
  # The pin comes before the toolkit's own nvml.h, which may be too old to describe a rack.
  heddle_fetch(nvml nvml_dir)
  set_property(SOURCE heddle/fabric/cuda/nvml.cc APPEND PROPERTY INCLUDE_DIRECTORIES ${nvml_dir})

  # Any nccl.h will do, and its pin is a large download.
  if(NOT HEDDLE_REPOSITORY_nccl)
    find_path(nccl_dir nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_SYSTEM_ENVIRONMENT_PATH NO_CACHE)
  endif()
  if(nccl_dir)
    # It may be /usr/include, which must stay last for the compiler's #include_next.
    set_property(SOURCE heddle/comm/cuda/nccl.cc APPEND PROPERTY COMPILE_OPTIONS
      -idirafter ${nccl_dir})
  else()
    heddle_fetch(nccl nccl_dir)
    set_property(SOURCE heddle/comm/cuda/nccl.cc APPEND PROPERTY INCLUDE_DIRECTORIES ${nccl_dir})
  endif()
endif()
