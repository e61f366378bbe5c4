softrnic_layer(config SOURCES config_file.cpp USES softrnic::control tomlplusplus::tomlplusplus)

add_executable(softrnic main.cpp reports.cpp run.cpp selection.cpp serve.cpp)
target_link_libraries(softrnic PRIVATE softrnic::config softrnic::daemon CLI11::CLI11)
softrnic_ship(softrnic bin)

if(SOFTRNIC_DPDK)
  add_executable(softrnic-pump pump/main.cpp pump/pump.cpp)
  target_link_libraries(softrnic-pump PRIVATE softrnic::control softrnic::dpdk)
  softrnic_ship(softrnic-pump ${SOFTRNIC_PRIVATE_DIR})
endif()
