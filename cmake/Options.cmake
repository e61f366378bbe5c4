option(SOFTRNIC_TESTS "Build the tests and benchmarks" OFF)
option(SOFTRNIC_WERROR "Treat compiler warnings as errors" OFF)
option(SOFTRNIC_DPDK "Build the DPDK port pump" ON)
set(SOFTRNIC_SANITIZE "" CACHE STRING "A list for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's compile time goes into the standard headers, so a layer is compiled as one.
option(CMAKE_UNITY_BUILD "Compile the files of a layer together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)

# Most layers end up inside other people's processes, and export nothing there.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Designated initializers leave out the fields that keep their defaults.
add_compile_options(-Wall -Wextra -Wnon-virtual-dtor -Wimplicit-fallthrough
                    -Wno-missing-field-initializers)
# GCC would clear each header and request with `rep stos`, which is slow to start.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options(-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
endif()
if(SOFTRNIC_WERROR)
  add_compile_options(-Werror)
endif()

if(SOFTRNIC_SANITIZE)
  # C programs leave anything in the enum fields that a mask does not name.
  add_compile_options(-fsanitize=${SOFTRNIC_SANITIZE} -fno-sanitize=enum -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SOFTRNIC_SANITIZE})
endif()
# The runtime must come after the preload shim: it sees no lock that is taken inside its own read().
if(SOFTRNIC_SANITIZE STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir OUTPUT_VARIABLE resources
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options(-shared-libsan LINKER:-rpath,${resources}/lib/linux)
endif()

# Without it a prefetch for writing only reads. A CPU that lacks the instruction passes over it.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options(-mprfchw)
endif()
