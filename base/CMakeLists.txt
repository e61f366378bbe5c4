softrnic_layer(base
  SOURCES error.cpp event_token.cpp fault_guard.cpp log.cpp scheduling.cpp
  USES fmt::fmt Threads::Threads)
