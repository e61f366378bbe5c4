softrnic_layer(ucma_command SOURCES command.cpp USES softrnic::base)
