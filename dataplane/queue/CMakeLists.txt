softrnic_layer(queue
  SOURCES completion_queue.cpp engine.cpp key_table.cpp qp_attributes.cpp receive_queue.cpp
          send_queue.cpp slot_queue.cpp user_memory.cpp work_queues.cpp
  USES softrnic::wire)
