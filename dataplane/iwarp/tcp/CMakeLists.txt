softrnic_layer(iwarp_tcp SOURCES tcp_streams.cpp USES softrnic::base)
