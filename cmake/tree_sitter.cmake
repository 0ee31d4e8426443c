# The objects heddle_tree_sitter: the runtime, and the Python and CUDA grammars. No system has the
# grammars, so all three come from their pins.
heddle_fetch(tree-sitter runtime)
heddle_fetch(tree-sitter-python python_grammar)
heddle_fetch(tree-sitter-cuda cuda_grammar)
# It lies deeper in PyPI's archive than in a checkout.
if(NOT EXISTS ${runtime}/lib)
  set(runtime ${runtime}/tree_sitter/core)
endif()

add_library(heddle_tree_sitter OBJECT ${runtime}/lib/src/lib.c
  ${python_grammar}/src/parser.c ${python_grammar}/src/scanner.c
  ${cuda_grammar}/src/parser.c ${cuda_grammar}/src/scanner.c)
target_include_directories(heddle_tree_sitter SYSTEM PUBLIC ${runtime}/lib/include
  PRIVATE ${runtime}/lib/src ${cuda_grammar}/src)
target_compile_options(heddle_tree_sitter PRIVATE
  -O1 -w -Wno-incompatible-pointer-types -fno-sanitize=all)
