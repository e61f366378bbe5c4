softrnic_layer(pump
  SOURCES pump.cpp
  USES softrnic::control softrnic::dpdk softrnic::ring)
