softrnic_layer(memory
  SOURCES fault_guard.cpp key_table.cpp user_memory.cpp
  USES softrnic::base softrnic::limits)
