cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

find_package(heddle 0.1 REQUIRED)
add_executable(parallel_linear parallel_linear.cc)
target_link_libraries(parallel_linear PRIVATE heddle::heddle)
