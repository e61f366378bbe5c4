softrnic_layer(device_link SOURCES device_link.cpp udp_link.cpp USES softrnic::ring softrnic::udp)
