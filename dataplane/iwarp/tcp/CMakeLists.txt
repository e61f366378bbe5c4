softrnic_layer(iwarp_tcp SOURCES tapped_streams.cpp tcp_streams.cpp USES softrnic::link)
