softrnic_layer(udp
  SOURCES ipv4_id_filter.cpp socket_options.cpp udp_port_group.cpp udp_receiver.cpp udp_sender.cpp
  USES softrnic::link)
