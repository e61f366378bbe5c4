softrnic_layer(cm
  SOURCES channel.cpp ib_parameters.cpp ib_state.cpp ib_transport.cpp
          ib_transport_receive.cpp manager.cpp manager_addresses.cpp manager_connections.cpp
          mpa_responder.cpp mpa_transport.cpp port_table.cpp ucma_abi.cpp ucma_commands.cpp
  USES softrnic::netdev_map)
