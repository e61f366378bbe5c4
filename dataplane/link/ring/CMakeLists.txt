softrnic_layer(ring
  SOURCES fabric_memory.cpp ring.cpp ring_link.cpp
  USES softrnic::fault softrnic::link)
