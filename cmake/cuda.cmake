# Finds nvcc or switches CUDA off. Sets HEDDLE_HAS_CUDA, HEDDLE_NVCC, and HEDDLE_CUDA_SUMMARY,
# the line that `heddle info` shows.
set(HEDDLE_HAS_CUDA OFF)
set(HEDDLE_NVCC "")

if(NOT HEDDLE_CUDA STREQUAL "AUTO" AND NOT HEDDLE_CUDA)
  set(HEDDLE_CUDA_SUMMARY "it was configured with HEDDLE_CUDA=OFF")
else()
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc NO_CACHE
    HINTS $ENV{CUDA_HOME}/bin $ENV{CUDA_PATH}/bin PATHS /usr/local/cuda/bin)
  if(NOT nvcc)
    set(HEDDLE_CUDA_SUMMARY "no nvcc was found in CUDA_HOME, on PATH or in /usr/local/cuda")
  else()
    # A trial run catches an nvcc that is too old for C++20 or that refuses the host compiler.
    file(WRITE ${PROJECT_BINARY_DIR}/probe.cu "__global__ void Probe() {}\n")
    execute_process(COMMAND ${nvcc} -std=c++20 -ccbin ${CMAKE_CXX_COMPILER} -ptx probe.cu
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed ERROR_VARIABLE complaint)
    if(failed)
      message(WARNING "${nvcc} does not work:\n${complaint}")
      set(HEDDLE_CUDA_SUMMARY "${nvcc} is older than 12.0 or refuses ${CMAKE_CXX_COMPILER}")
    else()
      set(HEDDLE_HAS_CUDA ON)
    endif()
  endif()
  if(NOT HEDDLE_HAS_CUDA AND NOT HEDDLE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "HEDDLE_CUDA is ON, but ${HEDDLE_CUDA_SUMMARY}")
  endif()
endif()

if(HEDDLE_HAS_CUDA)
  set(CMAKE_CUDA_COMPILER ${nvcc})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  if(NOT CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    # Not `native`: clusters build on a login node. Later GPUs compile the sm_90 PTX at start.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    # A driver that is older than the toolkit cannot do so, so this machine's later GPUs get code of
    # their own. Adding all of them would nearly double the time that nvcc takes.
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE installed ERROR_QUIET TIMEOUT 20)
    execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
    string(REPLACE "." "" installed "${installed}")
    string(REGEX MATCHALL "[0-9]+" known "${known}")
    foreach(number ${known})
      if(number GREATER 90 AND installed MATCHES "(^|\n)${number}\n")
        list(APPEND CMAKE_CUDA_ARCHITECTURES ${number}-real)
      endif()
    endforeach()
    list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
  endif()
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    # Debian 12's CMake predates nvcc's C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  if(CMAKE_VERSION VERSION_LESS 3.26)
    # For a project that asks for 3.25, that version's module needs nvToolsExt, which CUDA 13 lacks.
    set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  endif()
  find_package(CUDAToolkit 12.0 REQUIRED)
  set(HEDDLE_NVCC ${nvcc})
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  set(HEDDLE_CUDA_SUMMARY "CUDA ${CUDAToolkit_VERSION} for architectures ${architectures}")
  message(STATUS "heddle: ${HEDDLE_CUDA_SUMMARY}")
else()
  message(STATUS "heddle: building without CUDA: ${HEDDLE_CUDA_SUMMARY}")
endif()
