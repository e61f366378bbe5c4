softrnic_layer(base SOURCES error.cpp event_token.cpp log.cpp USES fmt::fmt Threads::Threads)
