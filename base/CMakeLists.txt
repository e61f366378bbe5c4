softrnic_layer(base
  SOURCES error.cpp event_token.cpp fault_guard.cpp log.cpp phrase.cpp scheduling.cpp
  USES fmt::fmt Threads::Threads)
