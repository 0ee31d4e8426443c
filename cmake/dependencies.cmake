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
