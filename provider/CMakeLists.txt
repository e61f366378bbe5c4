# The numbers that libibverbs's private provider interface has had, from release 44 on.
set(provider_abis 34 57 59 64 65)

add_library(provider SHARED)
softrnic_sources(provider
  verbs/context.cpp verbs/cq.cpp verbs/datagrams.cpp verbs/domains.cpp verbs/driver.cpp
  verbs/memory.cpp verbs/qp.cpp verbs/rdma_core_abi.cpp verbs/request_builder.cpp verbs/srq.cpp
  runtime/descriptors.cpp runtime/event_queue.cpp runtime/iwarp_datapath.cpp runtime/nic.cpp
  runtime/process.cpp runtime/progress.cpp runtime/roce_datapath.cpp
  check/misuse.cpp check/objects.cpp check/requests.cpp check/verbs.cpp
  kernel/cm_file.cpp kernel/cm_reader.cpp kernel/kernel.cpp
  kernel/cm/channel.cpp kernel/cm/command.cpp kernel/cm/ownership.cpp kernel/cm/wait.cpp
  kernel/netlink/devices.cpp kernel/netlink/message.cpp kernel/netlink/nldev.cpp
  kernel/netlink/socket.cpp)
set_target_properties(provider PROPERTIES OUTPUT_NAME softrnic)
target_link_libraries(provider PRIVATE softrnic::control softrnic::device_link softrnic::fault
                      softrnic::iwarp softrnic::roce)
target_link_options(provider PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-z,nodelete)
if(NOT SOFTRNIC_SANITIZE)
  target_link_options(provider PRIVATE LINKER:--no-undefined)
endif()
configure_file(.clang-tidy .clang-tidy COPYONLY)  # For the unity files, which lie there.
softrnic_ship(provider ${SOFTRNIC_PRIVATE_DIR})

add_library(shim SHARED)
softrnic_sources(shim
  preload/descriptors.cpp preload/paths.cpp preload/shim.cpp preload/sockets.cpp)
set_target_properties(shim PROPERTIES OUTPUT_NAME softrnic-preload LINKER_LANGUAGE C UNITY_BUILD OFF)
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
  add_library(driver${abi} MODULE verbs/driver_stub.cpp)
  set_target_properties(driver${abi} PROPERTIES OUTPUT_NAME softrnic-rdmav${abi}
                        INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  target_compile_definitions(driver${abi} PRIVATE SOFTRNIC_PROVIDER_ABI=${abi})
  target_link_libraries(driver${abi} PRIVATE provider)
  softrnic_ship(driver${abi} ${SOFTRNIC_PRIVATE_DIR})
  add_dependencies(product driver${abi})
endforeach()

if(SOFTRNIC_DPDK)
  add_dependencies(product softrnic-pump pump_library)
endif()
