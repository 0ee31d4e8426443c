cmake_minimum_required(VERSION 3.25)
project(heddle VERSION 0.2.0 LANGUAGES C CXX)

set(HEDDLE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(HEDDLE_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined")
set(HEDDLE_PYTHON "" CACHE FILEPATH "The interpreter to build the extension for")
option(HEDDLE_TESTS "Define the tests and the benchmarks" ON)
option(HEDDLE_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/cuda.cmake)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/tree_sitter.cmake)

# A file's place decides its target, so that a new file needs no edit here.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  heddle/*.cc heddle/*.cu)
if(NOT HEDDLE_HAS_CUDA)
  list(FILTER library_sources EXCLUDE REGEX "/cuda/")
elseif(CUDAToolkit_VERSION VERSION_LESS 12.4)
  # Its headers lack fabric handles.
  list(FILTER library_sources EXCLUDE REGEX "/fabric/cuda/|/(comm|device|kernels)/no_cuda\\.cc$")
else()
  list(FILTER library_sources EXCLUDE REGEX "/no_cuda\\.cc$")
endif()
set(unit_test_sources ${library_sources})
list(FILTER unit_test_sources INCLUDE REGEX "_test\\.cc$|^heddle/testing/")
set(program_sources ${library_sources})
list(FILTER program_sources INCLUDE REGEX "^heddle/cli/")
list(REMOVE_ITEM library_sources ${unit_test_sources} ${program_sources})

set(hopper_sources ${library_sources})
list(FILTER hopper_sources INCLUDE REGEX "/hopper/.*\\.cu$")
list(FILTER library_sources EXCLUDE REGEX "/hopper/.*\\.cu$")

# A target of their own, since a precompiled header serves one level of optimisation.
set(command_sources ${library_sources})
list(FILTER command_sources INCLUDE REGEX "${command_pattern}")
list(FILTER command_sources EXCLUDE REGEX "${command_loops_pattern}")
list(REMOVE_ITEM library_sources ${command_sources})
add_library(heddle_commands OBJECT ${command_sources})
target_compile_options(heddle_commands PRIVATE ${command_flags})
target_include_directories(heddle_commands PRIVATE ${PROJECT_SOURCE_DIR})

add_library(heddle STATIC ${library_sources} $<TARGET_OBJECTS:heddle_commands>)
add_library(heddle::heddle ALIAS heddle)
target_include_directories(heddle PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(heddle INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
target_link_libraries(heddle PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
foreach(private heddle_options fmt::fmt nlohmann_json::nlohmann_json heddle_tree_sitter)
  target_link_libraries(heddle PRIVATE $<BUILD_INTERFACE:${private}>)
  target_link_libraries(heddle_commands PRIVATE ${private})
endforeach()
if(HEDDLE_HAS_CUDA)
  # The static runtime opens the driver on first use, so the program starts without one.
  target_link_libraries(heddle PRIVATE CUDA::cudart_static)
  target_link_libraries(heddle_commands PRIVATE CUDA::cudart_static)
  # Hopper's own instructions exist for one architecture alone.
  add_library(heddle_hopper OBJECT ${hopper_sources})
  set_target_properties(heddle_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(heddle_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_include_directories(heddle_hopper PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(heddle_hopper PRIVATE heddle_options)
  target_sources(heddle PRIVATE $<TARGET_OBJECTS:heddle_hopper>)
endif()
set_property(SOURCE heddle/core/build_info.cc PROPERTY COMPILE_DEFINITIONS
  HEDDLE_VERSION="${PROJECT_VERSION}"
  HEDDLE_CUDA_SUMMARY="${HEDDLE_CUDA_SUMMARY}"
  HEDDLE_NVCC="${HEDDLE_NVCC}")

# Python that runs in the user's interpreter is embedded, each file as one string literal.
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} heddle/pyhost/*.py)
foreach(script ${scripts})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(READ ${script} text)
  file(CONFIGURE OUTPUT embedded/${script}.inc CONTENT "R\"python(@text@)python\"\n" @ONLY)
endforeach()
target_include_directories(heddle PRIVATE ${PROJECT_BINARY_DIR}/embedded)

# Shortens the first build. CI goes without, and so notices a missing include.
if(NOT HEDDLE_WERROR)
  foreach(header algorithm chrono cmath deque filesystem functional map memory mutex optional set
      span string vector fmt/format.h)
    foreach(target heddle heddle_commands)
      target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
    endforeach()
  endforeach()
  set_property(SOURCE ${numeric_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endif()

add_executable(heddle_cli ${program_sources})
set_target_properties(heddle_cli PROPERTIES OUTPUT_NAME heddle)
target_compile_options(heddle_cli PRIVATE ${command_flags})
target_link_libraries(heddle_cli PRIVATE heddle heddle_options fmt::fmt CLI11::CLI11)

include(cmake/python.cmake)
include(cmake/install.cmake)

if(HEDDLE_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
