softrnic_layer(kernel_tcp SOURCES tcp_streams.cpp USES softrnic::link)
