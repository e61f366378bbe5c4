softrnic_layer(iwarp
  SOURCES connection.cpp connection_receive.cpp engine.cpp fault.cpp fpdu_reader.cpp fpdu_writer.cpp
          inbox.cpp queue_pair.cpp requester.cpp responder.cpp
  USES softrnic::link softrnic::queue)
