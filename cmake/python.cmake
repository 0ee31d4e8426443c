# The Python package, laid out in python/heddle of the build folder with links to its sources.
set(package_dir ${PROJECT_BINARY_DIR}/python/heddle)
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/heddle
  python/heddle/*.py python/heddle/*.pyi python/heddle/*.cc python/heddle/*.h python/heddle/py.typed)
# A module that has been removed or renamed must not leave its link behind.
file(GLOB_RECURSE earlier_links ${package_dir}/*.py ${package_dir}/*.cc ${package_dir}/*.h)
foreach(link ${earlier_links})
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(file ${package_files})
  get_filename_component(folder ${package_dir}/${file} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/heddle/${file} ${package_dir}/${file} SYMBOLIC)
endforeach()

# Both libraries keep their copies of heddle and of the CUDA runtime to themselves.
function(heddle_package_library target)
  target_link_libraries(${target} PRIVATE heddle heddle_options)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})
endfunction()

add_library(heddle_rank MODULE python/native/rank.cc)
heddle_package_library(heddle_rank)
add_dependencies(heddle_cli heddle_rank)

if(SKBUILD OR HEDDLE_PYTHON)
  if(HEDDLE_PYTHON)
    set(Python_EXECUTABLE ${HEDDLE_PYTHON})
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
    OPTIONAL_COMPONENTS Development.SABIModule)
  heddle_fetch(nanobind sources)
  include(${sources}/cmake/nanobind-config.cmake)
  file(GLOB module_sources CONFIGURE_DEPENDS python/native/module*.cc)
  # From Python 3.12 on, one module serves all later versions too. For earlier ones nanobind
  # ignores STABLE_ABI.
  nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${module_sources})
  heddle_package_library(_native)
endif()
