cmake_minimum_required(VERSION 3.25)
project(softrnic VERSION 0.1.0 DESCRIPTION "An RDMA NIC in user space" LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

add_subdirectory(base)
add_subdirectory(dataplane)

if(SOFTRNIC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
