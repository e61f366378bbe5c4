softrnic_layer(wire
  SOURCES cm_messages.cpp frame.cpp gid.cpp icrc.cpp network_headers.cpp packet.cpp
  USES softrnic::base PkgConfig::isal)
