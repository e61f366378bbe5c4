softrnic_layer(fault
  SOURCES capture.cpp fault_table.cpp tap.cpp tapped_streams.cpp
  USES softrnic::kernel_tcp softrnic::link)
