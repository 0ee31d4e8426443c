# Takes each library from the system or from what tools/setup put under .deps, and otherwise from
# the source pinned in tools/pins.json.
include(FetchContent)
set(deps_dir ${PROJECT_SOURCE_DIR}/.deps)
list(APPEND CMAKE_PREFIX_PATH ${deps_dir}/conda)
file(READ ${PROJECT_SOURCE_DIR}/tools/pins.json pins)

macro(heddle_require package version)
  find_package(${package} ${version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    string(JSON url GET "${pins}" archives ${package} url)
    string(JSON sha256 GET "${pins}" archives ${package} sha256)
    message(STATUS "heddle: ${package} is not installed; fetching ${url}")
    FetchContent_Declare(${package} URL ${url} URL_HASH SHA256=${sha256} SYSTEM)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

find_package(Threads REQUIRED)
heddle_require(fmt 9)
heddle_require(nlohmann_json 3.10)
heddle_require(CLI11 2.1)
