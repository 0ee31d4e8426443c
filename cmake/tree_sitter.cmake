# The library heddle_tree_sitter: the runtime, and the Python and CUDA grammars. No system has the
# grammars, so all three come from the source archives pinned in tools/pins.json. Without a
# network, put those archives into .deps/sources first.
function(heddle_unpack package folder)
  foreach(key version file sha256)
    string(JSON ${key} GET "${pins}" pypi ${package} ${key})
  endforeach()
  set(sources ${deps_dir}/sources)
  set(${folder} ${sources}/${file} PARENT_SCOPE)
  if(EXISTS ${sources}/${file}.unpacked)
    return()
  endif()
  if(NOT EXISTS ${sources}/${file}.tar.gz)
    message(STATUS "heddle: downloading ${package} ${version} with pip into .deps/sources")
    find_program(python python3 HINTS ${deps_dir}/venv/bin NO_CACHE REQUIRED)
    # With the hash, pip checks the archive before it runs anything in it.
    file(WRITE ${sources}/wanted.txt "${package}==${version} --hash=sha256:${sha256}\n")
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${python} -m pip download --quiet --no-deps
      --no-binary ${package} --dest ${sources} --requirement ${sources}/wanted.txt)
  endif()
  file(SHA256 ${sources}/${file}.tar.gz actual)
  if(NOT actual STREQUAL sha256)
    message(FATAL_ERROR "${sources}/${file}.tar.gz has SHA-256 ${actual}, not ${sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${sources}/${file}.tar.gz DESTINATION ${sources})
  file(TOUCH ${sources}/${file}.unpacked)
endfunction()

heddle_unpack(tree-sitter runtime)
heddle_unpack(tree-sitter-python python_grammar)
heddle_unpack(tree-sitter-cuda cuda_grammar)
set(runtime ${runtime}/tree_sitter/core/lib)

add_library(heddle_tree_sitter STATIC ${runtime}/src/lib.c
  ${python_grammar}/src/parser.c ${python_grammar}/src/scanner.c
  ${cuda_grammar}/src/parser.c ${cuda_grammar}/src/scanner.c)
target_include_directories(heddle_tree_sitter SYSTEM PUBLIC ${runtime}/include
  PRIVATE ${runtime}/src ${cuda_grammar}/src)
target_compile_options(heddle_tree_sitter PRIVATE
  -O1 -w -Wno-incompatible-pointer-types -fno-sanitize=all)
# The Python grammar's archive lacks its headers. The CUDA grammar's serve, under two older names.
set_property(SOURCE ${python_grammar}/src/parser.c PROPERTY COMPILE_DEFINITIONS
  TSFieldMapSlice=TSMapSlice version=abi_version)
