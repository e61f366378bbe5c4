softrnic_layer(netdev_map
  SOURCES gid_table.cpp host.cpp netdev_map.cpp netlink.cpp
  USES softrnic::wire PkgConfig::mnl)
