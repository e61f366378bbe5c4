# What the engines know of links. Each kind of link is a layer of its own.
softrnic_layer(link SOURCES tap_netdev.cpp USES softrnic::wire)

foreach(folder ring udp tcp device)
  add_subdirectory(${folder})
endforeach()
if(SOFTRNIC_DPDK)
  add_subdirectory(dpdk)
endif()
