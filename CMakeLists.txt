cmake_minimum_required(VERSION 3.18)
project(fxbt LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "fxbt's kernels need GCC or Clang. On Windows, install it under WSL.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(CSRC fxbt/kernels/csrc)
nanobind_add_module(_cpu NOMINSIZE
  ${CSRC}/cpu/module.cpp ${CSRC}/cpu/events.cpp ${CSRC}/cpu/forward.cpp)
target_include_directories(_cpu PRIVATE ${CSRC})
target_link_libraries(_cpu PRIVATE Threads::Threads)
# Contracting a * b + c into one FMA would change the last bit, and CUDA would not match.
# The two math flags only let loops vectorise; they change no result.
target_compile_options(_cpu PRIVATE
  -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra)
install(TARGETS _cpu LIBRARY DESTINATION fxbt/kernels)
