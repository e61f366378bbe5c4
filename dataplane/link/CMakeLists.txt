softrnic_layer(link
  SOURCES capture.cpp device_link.cpp fabric_memory.cpp fault_table.cpp ring.cpp ring_link.cpp
          socket_options.cpp tap.cpp
          tap_twin.cpp udp_port_group.cpp udp_receiver.cpp udp_sender.cpp
  USES softrnic::wire)

if(SOFTRNIC_DPDK)
  add_subdirectory(dpdk)
endif()
