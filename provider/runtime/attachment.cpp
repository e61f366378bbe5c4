#include "provider/runtime/attachment.h"

#include "provider/runtime/process.h"

namespace softrnic::provider {
namespace {

using control::AttachEngine;
using control::Message;

}  // namespace

Attachment::Attachment(control::Client& daemon, const std::string& device, link::Slot first_slot)
    : Attachment(device, daemon.exchange(Message::of(AttachEngine{first_slot},
                                                     control::bytes_of_text(device)))) {}

Attachment::Attachment(const std::string& device, Message reply)
    : identity(reply.fixed<Identity>()),
      notices(make_private(std::move(reply.fds.at(AttachEngine::kNotices)))),
      memory(Process::get().map_fabric(std::move(reply.fds.at(AttachEngine::kMemory)))),
      rings(*memory, identity.slot, std::move(reply.fds.at(AttachEngine::kWakeupSocket))),
      udp_sockets(std::make_move_iterator(reply.fds.begin() + AttachEngine::kFirstUdpSocket),
                  std::make_move_iterator(reply.fds.end() - (identity.has_capture ? 1 : 0))),
      capture(identity.has_capture ? std::move(reply.fds.back()) : Fd()),
      exclusive_port(identity.is_exclusive ? &Process::get().take_port(device) : nullptr) {}

}  // namespace softrnic::provider
