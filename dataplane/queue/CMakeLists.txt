softrnic_layer(queue
  SOURCES completion_queue.cpp engine.cpp placement.cpp qp_attributes.cpp receive_queue.cpp
          send_queue.cpp slot_queue.cpp work_queues.cpp
  USES softrnic::memory softrnic::wire)
