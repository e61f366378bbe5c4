softrnic_layer(config SOURCES config_file.cpp USES softrnic::control tomlplusplus::tomlplusplus)

softrnic_layer(commands
  SOURCES asking.cpp child.cpp doctor.cpp faults.cpp reports.cpp run.cpp selection.cpp serve.cpp
          stat.cpp supervise.cpp cluster/commands.cpp cluster/hosts.cpp
  USES softrnic::config softrnic::daemon)

add_executable(softrnic main.cpp)
target_link_libraries(softrnic PRIVATE softrnic::commands CLI11::CLI11)
softrnic_ship(softrnic bin)

add_executable(softrnic-capture capture/main.cpp capture/writer.cpp)
target_link_libraries(softrnic-capture PRIVATE softrnic::link PkgConfig::pcap)
softrnic_ship(softrnic-capture ${SOFTRNIC_PRIVATE_DIR})

# Nothing here is on a packet's way, and the libraries of templates are slow to optimise.
foreach(target softrnic softrnic_commands softrnic_config)
  target_compile_options(${target} PRIVATE -Og)
endforeach()

if(SOFTRNIC_DPDK)
  softrnic_layer(pump SOURCES pump/pump.cpp USES softrnic::control softrnic::dpdk)
  add_executable(softrnic-pump pump/main.cpp)
  add_library(pump_library MODULE pump/in_process.cpp)
  set_target_properties(pump_library PROPERTIES OUTPUT_NAME softrnic-pump)
  foreach(target softrnic-pump pump_library)
    target_link_libraries(${target} PRIVATE softrnic::pump)
    softrnic_ship(${target} ${SOFTRNIC_PRIVATE_DIR})
  endforeach()
endif()
