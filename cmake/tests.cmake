# Tests, examples and benchmarks. Tests run in the repository's root, beside bin/heddle.
set(INSTALL_GTEST OFF)
heddle_require(GTest 1.11)

file(GLOB end_to_end_sources CONFIGURE_DEPENDS tests/*.cc)
add_executable(heddle_tests ${unit_test_sources} ${end_to_end_sources})
target_link_libraries(heddle_tests PRIVATE
  heddle heddle_options fmt::fmt nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
# Tests spend their time in the library; optimising them would double the build.
target_compile_options(heddle_tests PRIVATE -O0)
if(HEDDLE_HAS_CUDA)
  target_link_libraries(heddle_tests PRIVATE CUDA::toolkit)
endif()
add_dependencies(heddle_tests heddle_cli)
include(GoogleTest)
gtest_discover_tests(heddle_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)

# The fake CUDA comes first in the link, so its functions replace the runtime's. It exports the
# driver's, which heddle looks up by name.
if(HEDDLE_HAS_CUDA)
  file(GLOB fake_cuda_sources CONFIGURE_DEPENDS tests/cuda/*.cc)
  add_executable(heddle_fake_cuda_tests ${fake_cuda_sources})
  target_link_libraries(heddle_fake_cuda_tests PRIVATE
    heddle heddle_options CUDA::toolkit GTest::gmock GTest::gtest_main)
  target_compile_options(heddle_fake_cuda_tests PRIVATE -O0)
  target_link_options(heddle_fake_cuda_tests PRIVATE -rdynamic LINKER:--allow-multiple-definition)
  gtest_discover_tests(heddle_fake_cuda_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()

# Programs that tests start, such as under mpirun.
file(GLOB helper_sources CONFIGURE_DEPENDS tests/programs/*.cc)
foreach(source ${helper_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE heddle heddle_options)
  add_dependencies(heddle_tests test_${name})
endforeach()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.cc examples/*.cu)
if(NOT HEDDLE_HAS_CUDA)
  list(FILTER example_sources EXCLUDE REGEX "\\.cu$")
endif()
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE heddle heddle_options)
  add_test(NAME Example.${name} COMMAND example_${name})
endforeach()

# PyTorch's threads are not built for ThreadSanitizer.
if(HEDDLE_PYTHON AND NOT HEDDLE_SANITIZE MATCHES thread)
  set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  if(HEDDLE_SANITIZE MATCHES address)
    # The interpreter lacks the runtime, which must be loaded first, and needs libstdc++ at once to
    # follow exceptions. Python leaves much unfreed when it exits, and tests crash it on purpose.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
      OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND environment LD_PRELOAD=${runtime}:libstdc++.so.6
      ASAN_OPTIONS=exitcode=99:detect_leaks=0:handle_segv=0)
  endif()
  file(GLOB python_tests CONFIGURE_DEPENDS tests/python/test_*.py)
  foreach(source ${python_tests})
    get_filename_component(name ${source} NAME_WE)
    add_test(NAME Python.${name} COMMAND ${HEDDLE_PYTHON} -m pytest -q ${source})
    set_tests_properties(Python.${name} PROPERTIES TIMEOUT 1200 COST 100
      ENVIRONMENT "${environment}")
  endforeach()
endif()

if(NOT HEDDLE_SANITIZE)
  add_test(NAME Installation COMMAND tests/packages/install_test.sh ${PROJECT_BINARY_DIR}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

find_package(benchmark CONFIG QUIET NO_SYSTEM_ENVIRONMENT_PATH)
file(GLOB benchmark_sources CONFIGURE_DEPENDS benchmarks/*.cc)
if(benchmark_FOUND AND benchmark_sources)
  add_executable(heddle_benchmarks ${benchmark_sources})
  target_link_libraries(heddle_benchmarks PRIVATE
    heddle heddle_options fmt::fmt benchmark::benchmark_main)
endif()
if(HEDDLE_HAS_CUDA)
  add_executable(heddle_fabric_copies benchmarks/fabric_copies.cu)
  target_link_libraries(heddle_fabric_copies PRIVATE heddle heddle_options)
endif()
