#pragma once

#include "cm/manager.h"
#include "control/protocol.h"

namespace softrnic::daemon {

// librdmacm follows most events with the same few queries. To answer them with the event saves
// nearly half of a connection's round trips. `event` is the response to GET_EVENT.
std::vector<control::CmCommand::Prefetched> prefetch_queries(cm::Manager& manager,
                                                             cm::ChannelId channel,
                                                             ConstBytes event);

}  // namespace softrnic::daemon
