# The numbers that libibverbs's private provider interface has had, from release 44 on.
set(provider_abis 34 57 59 64 65)

add_library(provider SHARED
  cm_file.cpp cm_reader.cpp context.cpp cq.cpp datagrams.cpp descriptors.cpp domains.cpp driver.cpp
  event_queue.cpp iwarp_datapath.cpp kernel.cpp memory.cpp nic.cpp process.cpp progress.cpp qp.cpp
  rdma_core_abi.cpp request_builder.cpp roce_datapath.cpp srq.cpp
  kernel_cm/channel.cpp kernel_cm/command.cpp kernel_cm/ownership.cpp kernel_cm/wait.cpp
  netlink/devices.cpp netlink/message.cpp netlink/nldev.cpp netlink/socket.cpp
  watch/misuse.cpp watch/objects.cpp watch/requests.cpp watch/verbs.cpp)
set_target_properties(provider PROPERTIES OUTPUT_NAME softrnic)
target_link_libraries(provider PRIVATE softrnic::control softrnic::link softrnic::roce
                      softrnic::iwarp softrnic::iwarp_tcp)
target_link_options(provider PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-z,nodelete)
if(NOT SOFTRNIC_SANITIZE)
  target_link_options(provider PRIVATE LINKER:--no-undefined)
endif()
configure_file(.clang-tidy .clang-tidy COPYONLY)  # For the unity files, which lie there.
softrnic_ship(provider ${SOFTRNIC_PRIVATE_DIR})

add_library(shim SHARED shim/descriptors.cpp shim/paths.cpp shim/shim.cpp shim/sockets.cpp)
set_target_properties(shim PROPERTIES OUTPUT_NAME softrnic-preload LINKER_LANGUAGE C UNITY_BUILD OFF)
target_include_directories(shim PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(shim PRIVATE -fno-exceptions -fasynchronous-unwind-tables -fno-sanitize=all)
if(SOFTRNIC_SANITIZE)
  target_compile_definitions(shim PRIVATE SOFTRNIC_IS_SANITIZED)
endif()
target_link_options(shim PRIVATE -fno-sanitize=all LINKER:--as-needed)
softrnic_ship(shim ${SOFTRNIC_PRIVATE_DIR})

# All that a program needs to run under `softrnic run`.
add_custom_target(product DEPENDS softrnic softrnic-capture provider shim server_library
                                  tester_library)

foreach(abi ${provider_abis})
  add_library(driver${abi} MODULE driver_stub.cpp)
  set_target_properties(driver${abi} PROPERTIES OUTPUT_NAME softrnic-rdmav${abi}
                        INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  target_include_directories(driver${abi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(driver${abi} PRIVATE SOFTRNIC_PROVIDER_ABI=${abi})
  target_link_libraries(driver${abi} PRIVATE provider)
  softrnic_ship(driver${abi} ${SOFTRNIC_PRIVATE_DIR})
  add_dependencies(product driver${abi})
endforeach()

if(SOFTRNIC_DPDK)
  add_dependencies(product softrnic-pump pump_library)
endif()
